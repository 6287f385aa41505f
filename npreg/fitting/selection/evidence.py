"""The restricted likelihood of cubic splines under a penalty with a weight in each knot interval.

The second derivative is a broken line, whose values at the knots are u = D b. The penalty

    the sum over intervals of   w2 * integral of f''**2  +  w3 * integral of f'''**2

is then u'Tu with T tridiagonal. The log weights are linear in a few parameters, which have a normal
prior. With A = X'WX + D'TD, each curve adds log|A| - log|T| to -2 log L, and the derivative in any
entry of T is the posterior's second moment of u less the prior's (Wood 2011).

A search measures this hundreds of times, at a few microseconds each. That is why it is compiled
whole, and factors A itself. The weights are capped where that would start to lose the data.
"""

import math
from typing import NamedTuple

import numpy as np

from npreg.arrays import Array
from npreg.parallel import compiled

#: A penalty this many times the data's information leaves the data 7 digits in a factor of A.
_STIFFEST = 1e9

#: A sum of squares is a difference, and this share of the total keeps it above its rounding.
_LEAST_SQUARES = 1e-11

#: The longest step in any parameter, and a slope of -2 log L that counts as flat.
_LONGEST_STEP, _FLAT = 3.0, 0.02

_MOST_STEPS, _MOST_SHORTENINGS = 100, 12


class Evidence(NamedTuple):
    """Curves on the same knots that share a penalty and a noise."""

    grams: Array  # [curve, interval, a, b]: the upper triangle of [X z]'W[X z]
    residual_df: float  # the observations, less 2 for each curve's line
    least_scale: float
    stencil: Array  # [k, knot] is D[knot, knot + k]
    widths: Array  # of the intervals
    floors: Array  # of w2
    features: Array  # [order, interval, parameter]; the first parameter stays at 1
    mean: Array
    precision: Array  # of each parameter's prior


@compiled
def maximise(evidence: Evidence, theta: Array, weights: Array, coefficients: Array) -> Array:
    """By BFGS, in place. Returns -2 log of the posterior density, and the edf."""
    size = len(theta)
    inverse, work = np.zeros((size, size)), np.zeros((5, size))
    gradient, ahead, step, trial, bent = work[0], work[1], work[2], work[3], work[4]
    found = _measure(evidence, theta, gradient, weights, coefficients)
    for a in range(1, size):
        inverse[a, a] = 1.0
    for _ in range(_MOST_STEPS):
        longest = steepest = slope = 0.0
        for a in range(size):
            step[a] = 0.0
            for b in range(size):
                step[a] -= inverse[a, b] * gradient[b]
            longest, steepest = max(longest, abs(step[a])), max(steepest, abs(gradient[a]))
            slope += step[a] * gradient[a]
        if not steepest > _FLAT:
            break
        length, loss = min(1.0, _LONGEST_STEP / longest) / 0.3, found[0]
        for _ in range(_MOST_SHORTENINGS):
            length *= 0.3
            for a in range(size):
                trial[a] = theta[a] + length * step[a]
            found = _measure(evidence, trial, ahead, weights, coefficients)
            if found[0] <= loss + 1e-4 * length * slope:
                break
        if not found[0] <= loss:
            return _measure(evidence, theta, gradient, weights, coefficients)
        curvature = spread = 0.0
        for a in range(size):
            theta[a], step[a], trial[a] = trial[a], length * step[a], ahead[a] - gradient[a]
            gradient[a] = ahead[a]
            curvature += step[a] * trial[a]
        for a in range(size):
            bent[a] = 0.0
            for b in range(size):
                bent[a] += inverse[a, b] * trial[b]
            spread += trial[a] * bent[a]
        for a in range(size):
            for b in range(size):
                if curvature > 1e-10:
                    outer = step[a] * step[b] * (1 + spread / curvature)
                    inverse[a, b] += (outer - bent[a] * step[b] - step[a] * bent[b]) / curvature
                else:  # the loss is not convex here: stride on
                    inverse[a, b] *= 2
    return found


@compiled
def _measure(
    evidence: Evidence, theta: Array, gradient: Array, weights: Array, coefficients: Array
) -> Array:
    grams, count, least_scale, stencil, widths, floors, features, mean, precision = evidence
    curves, intervals = grams.shape[0], len(widths)
    # Bands, whose [row, k] is entry (row, row + k). The moments are those of u.
    bands = np.zeros((7, intervals + 3, 4))
    prior, penalty, factor, inverse = bands[0, : intervals + 1], bands[1], bands[2], bands[3]
    variances, squares, slopes = bands[4], bands[5], bands[6]
    for j in range(intervals):
        h, roughness = widths[j], stencil[1, j] ** 2 + stencil[1, j + 1] ** 2
        for order in range(2):
            exponent = 0.0
            for a in range(len(theta)):
                exponent += features[order, j, a] * theta[a]
            softness = math.exp(min(-exponent, 500.0))
            least = roughness * (1 / h if order else h) * intervals * curves / (_STIFFEST * count)
            weights[order, j] = 1 / (softness + least)
            slopes[j, order] = softness * weights[order, j] ** 2
        weights[0, j] += floors[j]
        bend, twist = weights[0, j] * h / 6, weights[1, j] / h
        prior[j, 0] += 2 * bend + twist
        prior[j + 1, 0] += 2 * bend + twist
        prior[j, 1] = bend - twist
    for j in range(intervals + 1):
        for other in range(max(j - 1, 0), min(j + 2, intervals + 1)):
            for a in range(3):
                entry = prior[min(j, other), abs(j - other)] * stencil[a, j]
                for b in range(max(j + a - other, 0), 3):
                    penalty[j + a, other + b - j - a] += entry * stencil[b, other]
    log_det = -curves * _factor_and_invert(prior, inverse)
    for j in range(intervals + 1):
        variances[j, 0], variances[j, 1] = -curves * inverse[j, 0], -curves * inverse[j, 1]
    total = explained = edf = 0.0
    for curve in range(curves):
        own = coefficients[curve]
        for j in range(intervals + 3):
            own[j] = 0.0
            for k in range(4):
                factor[j, k] = penalty[j, k]
        for j in range(intervals):
            total += grams[curve, j, 4, 4]
            for a in range(4):
                own[j + a] += grams[curve, j, a, 4]
                for b in range(a, 4):
                    factor[j + a, b - a] += grams[curve, j, a, b]
        log_det += _factor_and_invert(factor, inverse)
        for j in range(intervals + 3):
            explained += own[j] ** 2 / factor[j, 0]
            for k in range(1, min(4, intervals + 3 - j)):
                own[j + k] -= factor[j, k] * own[j]
        for j in range(intervals + 2, -1, -1):
            own[j] /= factor[j, 0]
            edf += 1 - inverse[j, 0] * penalty[j, 0]
            for k in range(1, min(4, intervals + 3 - j)):
                own[j] -= factor[j, k] * own[j + k]
                edf -= 2 * inverse[j, k] * penalty[j, k]
        following = 0.0
        for j in range(intervals, -1, -1):
            u = stencil[0, j] * own[j] + stencil[1, j] * own[j + 1] + stencil[2, j] * own[j + 2]
            squares[j, 0] += u * u
            squares[j, 1] += u * following
            following = u
            for other in range(j, min(j + 2, intervals + 1)):
                for a in range(3):
                    for b in range(3):
                        entry = inverse[min(j + a, other + b), abs(j + a - other - b)]
                        variances[j, other - j] += stencil[a, j] * entry * stencil[b, other]
    rss = max(total - explained, 0.0) + _LEAST_SQUARES * total
    found = np.empty(2)
    scale = max(rss / count, least_scale)
    found[0], found[1] = count * math.log(scale) + rss / scale + log_det, edf
    for a in range(len(theta)):
        found[0] += precision[a] * (theta[a] - mean[a]) ** 2
        gradient[a] = 2 * precision[a] * (theta[a] - mean[a])
    for j in range(intervals):
        ends = variances[j, 0] + variances[j + 1, 0]
        ends += (squares[j, 0] + squares[j + 1, 0]) / scale
        across = variances[j, 1] + squares[j, 1] / scale
        bend = slopes[j, 0] * widths[j] * (ends + across) / 3
        twist = slopes[j, 1] / widths[j] * (ends - 2 * across)
        for a in range(1, len(theta)):
            gradient[a] += bend * features[0, j, a] + twist * features[1, j, a]
    return found


@compiled
def _factor_and_invert(band: Array, inverse: Array) -> float:
    """The band becomes D and U of its U'DU, and `inverse` gets the same band of its inverse
    (Takahashi, Fagan and Chen 1973). Returns the log determinant."""
    size, log_det = len(band), 0.0
    for j in range(size):
        log_det += math.log(band[j, 0])
        for k in range(1, min(4, size - j)):
            share = band[j, k] / band[j, 0]
            for other in range(k, 4):
                band[j + k, other - k] -= share * band[j, other]
            band[j, k] = share
    for j in range(size - 1, -1, -1):
        reach = min(4, size - j)
        for k in range(reach - 1, -1, -1):
            entry = 0.0 if k else 1 / band[j, 0]
            for other in range(1, reach):
                entry -= band[j, other] * inverse[j + min(k, other), abs(k - other)]
            inverse[j, k] = entry
    return log_det
