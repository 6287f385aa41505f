# Times one R expression on columns that speed.py wrote, and writes its fitted values back.
#   Rscript peers.R FOLDER EXPRESSION
arguments <- commandArgs(trailingOnly = TRUE)
suppressMessages({ library(mgcv); library(KernSmooth) })
files <- list.files(arguments[1], "\\.column$", full.names = TRUE)
d <- as.data.frame(lapply(setNames(files, sub("\\.column$", "", basename(files))),
                          function(file) readBin(file, "double", file.size(file) / 8)))
work <- parse(text = arguments[2])
times <- c()
while (length(times) < 2 || (sum(times) < 2 && length(times) < 50)) {
  start <- Sys.time()
  values <- eval(work)
  times <- c(times, as.numeric(Sys.time() - start, units = "secs"))
}
writeBin(c(min(times), as.numeric(values)), file.path(arguments[1], "answer"))
