# Rscript glmnet.R FOLDER FAMILY TOL: times glmnet on the arrays that harness.py wrote.
arguments <- commandArgs(TRUE)
read <- function(name) {
  file <- file.path(arguments[1], name)
  readBin(file, "double", file.size(file) / 8)
}
shape <- read("shape")
X <- if (file.exists(file.path(arguments[1], "rows"))) {
  Matrix::sparseMatrix(read("rows"), read("columns"), x = read("X"), dims = shape)
} else {
  matrix(read("X"), shape[1])
}
y <- read("y")
if (arguments[2] == "cox") y <- survival::Surv(y[1:shape[1]], y[-(1:shape[1])])
alphas <- read("alphas")
folds <- read("folds")
control <- list(thresh = as.numeric(arguments[3]) * 1e-3, maxit = 1e7)
run <- function(fit, ...) {
  if (!length(alphas)) return(fit(X, y, family = arguments[2], standardize = FALSE, ...))
  fit(X, y, family = arguments[2], lambda = alphas, standardize = FALSE, control = control, ...)
}
invisible(loadNamespace("glmnet"))
seconds <- c()
while (length(seconds) < 5 && (sum(seconds) < 1 || (length(seconds) < 2 && sum(seconds) < 3))) {
  start <- Sys.time()
  fit <- suppressWarnings(if (length(folds)) run(glmnet::cv.glmnet, foldid = folds)$glmnet.fit else run(glmnet::glmnet))
  seconds <- c(seconds, as.numeric(Sys.time() - start, units = "secs"))
}
coefs <- coef(fit)
if (arguments[2] == "cox") coefs <- rbind(0, coefs)
coefs <- if (is.list(coefs)) coefs else list(coefs)
writeBin(c(min(seconds), unlist(lapply(coefs, as.matrix))), file.path(arguments[1], "answer"))
