/// A float32 sum that carries its rounding error along, since a row may have millions of elements.
#pragma once

struct Sum {
  float rounded;
  float lost;
};

DEVICE_FUNCTION struct Sum plus(struct Sum sum, float value) {
  const float rounded = sum.rounded + value;
  const float taken = rounded - sum.rounded;
  const struct Sum next = {rounded, sum.lost + ((sum.rounded - (rounded - taken)) + (value - taken))};
  return next;
}

/// An infinite sum has made the error NaN.
DEVICE_FUNCTION float totalOf(struct Sum sum) {
  return sum.lost == sum.lost ? sum.rounded + sum.lost : sum.rounded;
}
