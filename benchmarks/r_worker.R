# The process that times R peers. It reads one JSON request from each line of its input.

options(warn = -1)
loaded_directory <- ""
loaded_data <- NULL

load_data <- function(directory) {
  schema <- jsonlite::fromJSON(file.path(directory, "schema.json"), simplifyVector = FALSE)
  read_column <- function(column) {
    values <- readBin(file.path(directory, column$file), column$type, schema$row_count)
    if (is.null(column$levels)) values else readLines(file.path(directory, column$levels))[values]
  }
  list2DF(lapply(schema$columns, read_column))
}

time_peer <- function(request) {
  packages <- unique(regmatches(request$code, gregexpr("\\w+(?=::)", request$code, perl = TRUE))[[1]])
  versions <- list(R = as.character(getRversion()))
  for (package in packages) {
    if (!requireNamespace(package, quietly = TRUE)) {
      return(list(missing = paste("No R package named", package)))
    }
    versions[[package]] <- as.character(packageVersion(package))
  }
  if ("fixest" %in% packages) {
    fixest::setFixest_nthreads(request$thread_count)
    fixest::setFixest_notes(FALSE)
  }
  if (request$directory != loaded_directory) {
    loaded_data <<- load_data(request$directory)
    loaded_directory <<- request$directory
  }
  run <- eval(parse(text = paste("function(d) {", request$code, "}")), globalenv())
  try(run(head(loaded_data, request$warm_up_row_count)), silent = TRUE)
  invisible(gc())
  durations <- c()
  while (sum(durations) < request$min_total_seconds ||
         (length(durations) < request$min_repeat_count && sum(durations) < request$max_total_seconds)) {
    start <- Sys.time()
    values <- run(loaded_data)
    durations <- c(durations, as.numeric(Sys.time() - start, units = "secs"))
  }
  writeBin(c(min(durations), as.numeric(values)), request$output)
  list(versions = versions)
}

requests <- file("stdin", "r")
while (length(line <- readLines(requests, 1))) {
  invisible(capture.output(
    response <- tryCatch(
      suppressMessages(time_peer(jsonlite::fromJSON(line))),
      error = function(error) list(error = conditionMessage(error))
    )
  ))
  cat(jsonlite::toJSON(response, auto_unbox = TRUE), "\n", sep = "")
  flush(stdout())
}
