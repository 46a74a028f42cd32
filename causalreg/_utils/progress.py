"""Long runs, in batches of bounded size and with a progress bar."""

import time
from collections.abc import Iterable, Iterator

_DELAY_SECONDS = 1


def iter_batch_sizes(total: int, size: int, description: str) -> Iterator[int]:
    """Yield batch sizes that add up to `total`. A bar appears once a second has passed."""
    from tqdm import tqdm  # imported late, since most programs never need it

    with tqdm(total=total, desc=description, delay=_DELAY_SECONDS, leave=False) as bar:
        for start in range(0, total, size):
            yield min(size, total - start)
            bar.update(min(size, total - start))


def track_progress[T](
    items: Iterable[T], description: str, total: int | None = None
) -> Iterator[T]:
    """Yield `items`. A bar appears once a second has passed; until then it costs nothing."""
    deadline = time.monotonic() + _DELAY_SECONDS
    iterator = iter(items)
    for count, item in enumerate(iterator, 1):
        yield item
        if time.monotonic() > deadline:
            from tqdm import tqdm

            yield from tqdm(iterator, description, total, leave=False, initial=count)
