# Writes mgcv's and polr's answers for beta, scaled t, ordinal and multinomial responses.
# From the repository's root:
#   Rscript tests/reference/responses.R
# The data are distributed with R, whose help pages give the full sources:
#   datasets  airquality (New York State and the National Weather Service), swiss (Mosteller and
#             Tukey 1977), quakes (Harvard PRIM-H project)
#   MASS      housing (Madsen 1976), fgl (B. German),
#             survey (University of Adelaide)
suppressMessages({library(mgcv); library(MASS)})
air <- na.omit(airquality)
students <- na.omit(survey[c("Exer", "Pulse", "Height", "Sex")])
glass <- fgl[fgl$type %in% c("WinF", "WinNF", "Veh"), ]
data <- list(
  swiss = with(swiss, data.frame(y = Agriculture / 100, x = Examination, z = Fertility)),
  sun = with(air, data.frame(y = Solar.R / 350, x = Ozone, z = Temp)),
  air = with(air, data.frame(y = Ozone, x = Wind, z = Temp)),
  quakes = with(quakes[1:200, ], data.frame(y = stations, x = mag, z = depth)),
  smog = with(air, data.frame(y = findInterval(Ozone, c(20, 35, 65)), x = Wind, z = Temp)),
  exercise = with(students, data.frame(y = match(Exer, c("None", "Some", "Freq")) - 1, x = Pulse, z = Height)),
  month = with(air, data.frame(y = findInterval(Month, c(7, 9)), x = Ozone, z = Temp)),
  glass = with(glass, data.frame(y = as.numeric(droplevels(type)) - 1, x = RI, z = Al)),
  housing = with(housing, data.frame(y = as.numeric(Sat) - 1, Infl = as.character(Infl),
                                     Cont = as.character(Cont), Freq))
)

# Cubic B-splines with the exact second-derivative penalty. npreg is given mgcv's own knots.
smooth <- "s(x, bs='bs', m=c(3,2), k=8) + s(z, bs='bs', m=c(3,2), k=8)"
control <- gam.control(epsilon = 1e-10, newton = list(conv.tol = 1e-9))
gam_case <- function(name, label, terms) {
  frame <- data[[name]]
  levels <- max(frame$y) + 1
  formula <- as.formula(paste("y ~", terms))
  if (label == "ordinal") frame$y <- frame$y + 1
  if (label == "multinomial") formula <- c(formula, rep(list(formula[-2]), levels - 2))
  family <- switch(label, beta = betar(), t = scat(), ordinal = ocat(R = levels),
                   multinomial = multinom(K = levels - 1))
  fit <- gam(formula, family, frame, method = "REML", control = control)
  predicted <- predict(fit, type = "response", se.fit = TRUE)
  knots <- lapply(head(fit$smooth, 2), function(term) term$knots[4:(length(term$knots) - 3)])
  list(data = name, label = label, knots = knots, fitted = unname(predicted$fit),
       se = unname(predicted$se.fit), edf = sum(fit$edf),
       parameters = if (label %in% c("beta", "t")) I(fit$family$getTheta(TRUE)))
}
cases <- list(c("swiss", "beta"), c("sun", "beta"), c("air", "t"), c("quakes", "t"),
              c("smog", "ordinal"), c("exercise", "ordinal"), c("month", "multinomial"),
              c("glass", "multinomial"))
gam_cases <- function(terms) lapply(cases, function(case) gam_case(case[1], case[2], terms))

polr_case <- function(name, terms, method) {
  frame <- data[[name]]
  frame$prior <- if (is.null(frame$Freq)) 1 else frame$Freq
  fit <- polr(as.formula(paste("factor(y) ~", terms)), frame, prior, method = method, Hess = TRUE,
              control = list(reltol = 1e-14, ndeps = rep(1e-6, length(all.vars(reformulate(terms))) + max(frame$y) + (name == "housing"))))
  order <- c(names(fit$zeta), names(coef(fit)))
  list(data = name, terms = terms, link = sub("logistic", "logit", method), llf = logLik(fit)[1],
       params = unname(c(fit$zeta, coef(fit))), bse = unname(sqrt(diag(vcov(fit)))[order]))
}
polr_cases <- list(polr_case("housing", "Infl + Cont", "logistic"), polr_case("housing", "Infl + Cont", "probit"),
                   polr_case("smog", "x + z", "logistic"), polr_case("exercise", "x + z", "probit"))

versions <- sapply(c("base", "mgcv", "MASS"), function(p) as.character(packageVersion(p)), simplify = FALSE)
jsonlite::write_json(
  list(versions = versions, data = data, linear = gam_cases("x + z"), smooth = gam_cases(smooth), polr = polr_cases),
  "tests/reference/responses.json", digits = I(8), auto_unbox = TRUE, dataframe = "columns",
  rownames = FALSE, null = "null")
