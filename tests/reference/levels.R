# R's loess on the rows of each level. Run from this folder: Rscript levels.R
library(jsonlite)
data <- list(
  chicks = transform(as.data.frame(ChickWeight), w = 1 / (1 + Time))[c("weight", "Time", "Diet", "w")],
  iris = with(iris, data.frame(y = Sepal.Length, u = Sepal.Width, v = Petal.Length, Species))
)
case <- function(name, y, x, by, span, degree, robust = FALSE, weighted = FALSE) {
  rows <- data[[name]]
  if (!weighted) rows$w <- 1
  fits <- Map(function(own, s) {
    fit <- loess(reformulate(x, y), own, w, span = s, degree = degree,
                 family = if (robust) "symmetric" else "gaussian",
                 surface = "direct", statistics = "exact")
    list(fitted = unname(fitted(fit)), trace = fit$trace.hat)
  }, split(rows, rows[[by]]), span)
  list(data = name, y = y, x = I(x), by = by, span = span, degree = degree, robust = robust,
       weighted = weighted, trace = unname(sapply(fits, `[[`, "trace")),
       fitted = unsplit(lapply(fits, `[[`, "fitted"), rows[[by]]))
}
cases <- list(
  case("chicks", "weight", "Time", "Diet", 0.75, 2),
  case("chicks", "weight", "Time", "Diet", c(0.5, 0.6, 0.8, 1.5), 1, weighted = TRUE),
  case("iris", "y", c("u", "v"), "Species", c(0.6, 0.9, 0.75), 2),
  case("iris", "y", "v", "Species", 0.8, 1, robust = TRUE)
)
write_json(list(data = data, cases = cases), "levels.json", digits = NA, auto_unbox = TRUE,
           dataframe = "columns")
