"""One module per topic. Each defines ``DESIGNS``, a list of ``Design``."""
