"""An operator on a symbolic dimension gives what it does for Python's integers, or raises."""

import math
import random

import numpy as np
import pytest

import ferrule
from ferrule import define as d

PAIRS = [(6, 3), (1, 1), (13, 7), (2, 12), (-5, 4), (-8, -3), (255, 256)]
NAMES = {"np": np, "math": math}


@pytest.fixture(scope="module")
def compile_formula():
    kernels = d.Kernels("KERNEL put(GLOBAL Int64* y, Int64 value) { y[0] = value; }")

    def compile_formula(formula):
        @d.operator("local::Formula")
        def evaluate(n: d.IntInput, m: d.IntInput) -> d.Int64:
            y = d.empty(1, "int64")
            kernels.put[1, 1](y, d.int64(eval(formula, NAMES | {"n": n, "m": m})))
            return y

        return lambda n, m: evaluate(n, m).item()

    return compile_formula


@pytest.mark.parametrize(
    "formula",
    [
        *("n & 3", "n | 1", "n ^ 10", "0b101100 & n", "(n + 15) & ~15", "-6 | n", "-1 ^ n", "n & 0", "n & True"),
        *("(n > 2) & (m > 3)", "(n > 2) | (m > 3)", "(n > 2) ^ (m > 3)", "(n <= m) & (n != 1) | (m >= 7)"),
        *("(1 - (n < 3)) & (n > 0) * (m > 1)", "(n > 2) & m", "n | (m > 3)", "(n > 2) & 2", "(n > 2) | 2"),
        *("~n", "+n", "abs(n)", "n << 3", "n >> 1", "n ** np.int64(3)", "divmod(n, m)[0]", "divmod(7, n)[1]"),
        *(
            "np.int64(7) - n",
            "np.uint8(200) * n",
            "n // np.int32(2)",
            "np.int64(6) & n",
            "(np.int64(2) < n) & (np.int8(3) == m)",
            "math.prod([n, m])",
        ),
    ],
)
def test_a_formula_has_pythons_value(compile_formula, formula):
    evaluate = compile_formula(formula)
    plain = formula.replace("np.uint8", "int")  # NumPy's own arithmetic would wrap round.
    assert [evaluate(n, m) for n, m in PAIRS] == [eval(plain, NAMES | {"n": n, "m": m}) for n, m in PAIRS]


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        *((each, "a Python integer or a comparison on one side") for each in ("n & m", "n | m", "n ^ m")),
        *((each, "a dimension is an integer, not") for each in ("n == 6.0", "n != None", "n & 1.0", "n < 2.5")),
        *((each, "cannot branch") for each in ("not n", "n in (1, 6)", "max(n, 2)", "0 < n < 9")),
        *((each, "TypeError") for each in ("int(n)", "float(n)", "round(n)", "[1, 2][n]", "hash(n)", "math.ceil(n)")),
        *((each, "TypeError") for each in ("2 ** n", "1 << n", "pow(n, 2, 5)")),
        ("~(n > 2)", "1 - comparison"),
        ("n << m", "shift must be an integer from 0 to 62, not a dimension"),
        ("n >> -1", "not -1"),
        ("n ** -1", "exponent must be an integer from 0 to 63"),
        ("n / 2", "divide with //"),
    ],
)
def test_what_has_no_formula_is_refused(compile_formula, formula, message):
    with pytest.raises(ferrule.Error, match=message):
        compile_formula(formula)(6, 3)


def random_formula(choose, depth):
    if depth == 0:
        return choose(["n", "m", "n", f"({choose(range(-9, 20))})", "1"])
    a, b = random_formula(choose, depth - 1), random_formula(choose, choose(range(depth)))
    binary = choose(["+", "-", "*", "//", "%", "&", "|", "^", "&", "|", "<", "<=", "==", "!=", ">", ">="])
    unary = choose([f"(-{a})", f"abs({a})", f"({a} << 2)", f"({a} >> 1)", f"({a} ** 2)", f"(~+{a})"])
    return choose([f"({a} {binary} {b})", f"({b} {binary} {a})", unary])


def test_random_formulas_have_pythons_value(compile_formula):
    choose, compared = random.Random(1).choice, 0
    for _ in range(300):
        formula = random_formula(choose, 3)
        evaluate = compile_formula(formula)
        for n, m in PAIRS:
            try:
                wanted, got = eval(formula), evaluate(n, m)
            except (ZeroDivisionError, ferrule.Error):
                continue
            assert got == wanted, f"{formula} at n = {n}, m = {m}"
            compared += 1
    assert compared > 1000
