# For each data set in a folder: susieR's credible sets at its defaults, and the seconds that it took.
suppressMessages(library(susieR))
folder <- commandArgs(trailingOnly = TRUE)[1]
for (file in list.files(folder, "bin$", full.names = TRUE)) {
  values <- readBin(file, "double", file.size(file) / 8)
  table <- matrix(values[-1], nrow = values[1])
  X <- table[, -1]
  spent <- system.time(fit <- suppressWarnings(suppressMessages(susie(X, table[, 1]))))
  sets <- vapply(fit$sets$cs, function(set) paste(set - 1, collapse = " "), "")
  writeLines(c(format(spent[["user.self"]] + spent[["sys.self"]]), sets), sub("bin$", "txt", file))
}
