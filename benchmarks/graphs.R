# Rscript graphs.R FOLDER PEER TOL: times a peer on the arrays that graphs.py wrote.
arguments <- commandArgs(TRUE)
read <- function(name) {
  file <- file.path(arguments[1], name)
  readBin(file, "double", file.size(file) / 8)
}
X <- matrix(read("X"), read("shape")[1])
alphas <- read("alphas")
tol <- as.numeric(arguments[3])

glassoFast <- function() {
  penalised <- 1 - diag(nrow(X))
  fit <- NULL
  lapply(alphas, function(alpha) {
    start <- if (is.null(fit)) "cold" else "warm"
    fit <<- glassoFast::glassoFast(X, alpha * penalised, thr = tol * 10, start = start, w.init = fit$w, wi.init = fit$wi)
    fit$wi
  })
}

# One path for each column on all the others. It estimates no joint model, so only its time is returned.
glmnet <- function() {
  sources <- read("sources")
  for (node in unique(sources)) {
    own <- X[, sources == node, drop = FALSE]
    family <- c("gaussian", "binomial", "multinomial")[min(ncol(own), 3)]
    glmnet::glmnet(X[, sources != node], own, family = family, lambda = alphas)
  }
}

invisible(loadNamespace(arguments[2]))
seconds <- c()
while (length(seconds) < 5 && sum(seconds) < 2) {
  start <- Sys.time()
  answer <- get(arguments[2])()
  seconds <- c(seconds, as.numeric(Sys.time() - start, units = "secs"))
}
writeBin(c(min(seconds), unlist(answer)), file.path(arguments[1], "answer"))
