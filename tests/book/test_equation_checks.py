"""Checks that read TeX: known truths pass, their near misses fail, and bad TeX is refused."""

from itertools import combinations

import numpy as np
import pytest
from scipy import special, stats

from nngp.book import Between, Law, Simulated, Whole, check


def positive_definite(rng):
    root = rng.normal(size=(3, 3))
    return root @ root.T + np.eye(3)


def triangle(z):
    return np.arcsin(np.sin(z))


REALS = dict.fromkeys(["x", "x'", "t", r"\theta", r"\alpha", r"\beta"], Between(-2, 2))
NAMES = REALS | {
    "r": "x - x'",
    "s": Between(0.5, 2),
    "w": Law(stats.norm(0.7, 1.3)),
    "b": Law(stats.uniform(-np.pi, 2 * np.pi)),
    "c": Law([-1, 1]),
    "g": Law(lambda s: stats.expon(scale=s)),
    "p(#)": stats.norm(0.7, 1.3).pdf,
    "T(#)": triangle,
    "h(#z)": r"\sin z + \cos z",
    r"\lambda_#j": "2j + 1",
    "j": Whole(0),
    "l": Whole(0),
    "m": Whole(1),
    "J": Whole(1, 4),
    "q": Whole(1, 3),
    "K": positive_definite,
    "I": np.eye(3),
    "a": Between(-1, 1, 3),
    "a_#": lambda q, a: a[q - 1],
    "K_y": "K + s^2 I",
    "K_{##}": lambda q, p, K: K[q - 1, p - 1],
    "u": Whole(1, 3),
    "V": Law(list(np.eye(3))),
    "Y(#)": Simulated(lambda x, s, rng: x + s * rng.normal(size=100_000)),
    "J_0(#)": special.j0,
}
# The equation, a piece of it, and what makes it false in that piece's place.
TRUE = [
    (r"2 \sin\alpha \sin\beta = \cos(\alpha - \beta) - \cos(\alpha + \beta).", ") -", ") +"),
    (r"h(wx)\, h(wx') = \cos(wr) + \sin\big(w(x + x')\big)", "x + x'", "x - x'"),
    (r"\cos^2 t = \tfrac12 + \frac12 \cos 2t", "^2", "^3"),
    (r"h(t) = \sqrt2 \sin(t + \pi/4), \qquad h(-t) = \sqrt2 \sin(t + 3\pi/4)", "3", "5"),
    (r"\int_{-\pi}^{\pi} \cos(\theta + mb)\, db = 0", r"{-\pi}", "0"),
    (r"\int_0^t \cos x\, dx = \Big[ \sin x \Big]_{x=0}^{t} = \sin t", "x=0", "x=1"),
    (r"\int p(w) \cos(wr)\, dw = \mathbb{E}[\cos wr] = e^{-1.69 r^2/2} \cos(0.7 r)", "69", "68"),
    (r"\int_0^\infty t^s e^{-t}\, dt = \Gamma(s + 1)", "+", "-"),
    (r"\int_{-\infty}^0 e^{sx}\, dx = 1/s", "1/", "2/"),
    (r"\int e^{-(x - 90 - t)^2}\, dx = \sqrt\pi", r"\sqrt\pi", "0"),
    (r"\int_0^1 \int_0^x t\, dt\, dx = \frac16", "^x", "^1"),
    (r"\int p(w) \int_0^1 w \cos wt\, dt\, dw = \mathbb{E}[\sin w]", "^1", "^2"),
    (r"\mathbb{E}[\cos(t \sin b)] = J_0(t)", r"\cos", r"\sin"),
    (r"\mathbb{E}_b[2 \sin(wx + b) \sin(wx' + b)] = \cos(wr)", "E}_b", "E}"),
    (r"\mathbb{E}[T(b + t)^2] = \frac{\pi^2}{12} \approx 0.8225", "25", "26"),
    (r"\mathbb{E}[e^{ict}] = \cos t, \quad \operatorname{Var} g = s^2", "s^2", "s"),
    (r"\operatorname{Cov}(w, 2w + c) = 2 \operatorname{Var}[w]", "2w", "3w"),
    (r"\mathbb{E}[Y(x)\, Y(x')] = xx' + s^2, \quad \operatorname{Var} Y(t) = s^2", "+", "-"),
    (
        r"\sum_{j=0}^{\infty} \lambda_j^{-2} = \sum_{\text{odd } m} \frac{1}{m^2} = \pi^2/8",
        "=0",
        "=1",
    ),
    (r"T(t) = \frac4\pi \sum_j \frac{(-1)^j}{\lambda_j^2} \sin \lambda_j t", "(-1)", "(1)"),
    (r"\sum_{j \ge J} \lambda_j^{-4} \le \frac{1}{48 J^3}", "48", "58"),
    (r"\sum_{j, l < J} jl = \Big( \frac{J(J - 1)}{2} \Big)^2", "<", r"\le"),
    (r"\sum_{m \text{ divides } 12} m = 28, \quad \prod_{m=1}^{J} m = J!", "12", "13"),
    (r"\sum_{j=0}^{J} \binom{J}{j} = 2^J", "2^", "3^"),
    (r"\lim_{n \to \infty} \Big(1 - \frac{t^2}{2n}\Big)^n = e^{-t^2/2}", "1 -", "1 +"),
    (r"\lim_{\delta \to 0} \frac{2 - 2\cos s\delta}{\delta^2} = s^2", r"a^2", r"a^3"),
    (r"\frac{d}{dt} \sin st = s \cos st, \quad \frac{d^2 h(t)}{dt^2} = -h(t)", "-", ""),
    (r"\frac{\partial \log\det K_y}{\partial s} = 2s \operatorname{tr} K_y^{-1}", "-1", "-2"),
    (r"\nabla_a a^\top K a = 2Ka, \quad K^{1/2} K^{1/2} = K, \quad |a|^2 = a \cdot a", "2K", "K"),
    (r"\sum_{q, u} a_q a_u K_{qu} = a^\top K a \ge 0", r"\ge", r"\le"),
    (r"\mathbb{E}[V V^\top] = I/3, \quad \mathbb{E}[(V \cdot a)^2] = |a|^2/3", "2/3", "2/4"),
    (r"\frac{d}{dt} e^{-Kt} a = -K e^{-Kt} a", "= -", "= "),
    (r"\det \begin{pmatrix} x & t \\ t & s \end{pmatrix} = xs - t^2", "-", "+"),
    (r"|e^{it} - 1| \le \min(2, |t|)", "2", "1"),
    (r"\arcsin \sin t = t \qquad \text{for } |t| \le \pi/2", r"\pi/2", r"\pi"),
    (
        r"\mathbb{E}[2 \cos mb \cos Jb] = \begin{cases} 1 & \text{if } m = J, \\"
        r" 0 & \text{otherwise.} \end{cases}",
        "1 &",
        "2 &",
    ),
    (
        r"\begin{aligned} &(x + t)^2 \\ &\quad = {} x^2 + 2xt \\ & + t^2. \end{aligned}",
        "& +",
        "& -",
    ),
]


@pytest.mark.parametrize(("tex", "piece", "wrong"), TRUE, ids=range(len(TRUE)))
def test_a_true_equation_passes_and_a_near_miss_fails(tex, piece, wrong, capsys):
    check.equation("1.1", tex, NAMES, points=12)
    assert capsys.readouterr().out.startswith("✓ (1.1) holds as typeset: ")
    with pytest.raises(AssertionError, match=r"\(1\.1\) fails"):
        check.equation("1.1", tex.replace(piece, wrong, 1), NAMES, points=12)
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ("tex", "verdict"),
    [
        (r"h(t)^2 = 1 + \sin 2t", "proved by SymPy, and tested at 5 random points"),
        (r"h(t) = \sqrt2 \sin(t + \pi/4)", "proved by SymPy, and tested at 5 random points"),
        (
            r"\int_{-\pi}^\pi \sin \lambda_j b \sin \lambda_l b\, db = 0 \text{ for } j \ne l",
            "proved by SymPy, and tested at 5 random points",
        ),
        (r"T(-t) = -T(t)", "tested at 5 random points to 1e-08"),
        (r"K_y - K = s^2 I", "tested at 5 random points to 1e-08"),
        (r"\sum_m m^{-2} = \pi^2/6", "tested numerically to 1e-08"),
        (
            r"(1 + t)^2 = 1 + 2t + t^2 \ge 0",
            "1 of 2 links proved by SymPy, and all tested at 5 random points to 1e-08",
        ),
        (
            r"\mathbb{E}[Y(t)] = t",
            "tested at 5 random points by Monte Carlo, within 4 standard errors",
        ),
        # True at every point drawn, and false beyond them: it must not be called proved.
        (r"|t + 3| = t + 3", "tested at 5 random points to 1e-08"),
        (r"\int_0^{2\pi} \cos\big((j - 20) b\big)\, db = 0", "tested at 5 random points to 1e-08"),
    ],
)
def test_says_how_it_knows(tex, verdict, capsys):
    check.equation("A.2", tex, NAMES)
    assert capsys.readouterr().out == f"✓ (A.2) holds as typeset: {verdict}\n"


@pytest.mark.parametrize(
    ("tex", "message", "place"),
    [
        (r"x + y = 1", "Nothing binds the name y", "y ="),
        (r"x = \begin{cases} x & x < 9 \\ z & x > 9 \end{cases}", "binds the name z", "z &"),
        (r"x_3 = x", "Cannot read _", "_3"),
        (r"x = x \to 0", r"Cannot read \\to", r"\to"),
        (r"x = x \text{ nearly}", "Cannot read", r"\text"),
        (r"x = \frac{x}{1", "never closed", "{1"),
        (r"\sin x", "ends before", "x"),
        (r"\int x = 1", "Cannot read =", "= 1"),
        (r"\sum_k k^{-2} = 1", "Bind this index", "k k"),
        (r"x \approx x", "Only a decimal", r"\approx"),
        (r"x \ne 9", "A condition needs", r"\ne"),
    ],
)
def test_tex_that_cannot_be_read_is_an_error_that_points_at_the_place(tex, message, place):
    with pytest.raises(ValueError, match=message) as error:
        check.equation("1.1", tex, NAMES)
    line, caret = str(error.value).splitlines()[-2:]
    assert line[caret.index("^") :].startswith(place)


@pytest.mark.parametrize(
    ("tex", "reason"),
    [
        (r"\sum_m 1/m = \sum_m 1/m", "needs over"),
        (r"\int_0^1 \frac1x\, dx \ge 0", "does not settle"),
        (r"\sqrt{-s} \le 9", "undefined"),
        (r"1/0 \ge 0", "undefined"),
        (r"\frac{x - x'}{x - x'} = 1", "at x = -2, x' = -2, a side is undefined"),
        (r"x = x \text{ for } x > 5", "do not meet its condition"),
        (r"x = x \text{ for } \sum_m 1/m > 5", "in its condition"),
        (r"x = \begin{cases} x & x < 9 \\ 0 & x > 9 \end{cases}", "not all of its cases"),
        # These are true, and beyond the numerical methods.
        (r"\mathbb{E}[\cos Ct] = e^{-|t|}", "needs over|changes with the numerical grid"),
        (r"\int_0^\infty \frac{\sin t}{t}\, dt = \pi/2", "needs over|does not settle"),
        (r"\int_0^\infty e^t e^{-2t}\, dt = 1", "overflows"),
        (r"\frac{d}{dt} \sin 200 t = 200 \cos 200 t", "changes with the numerical grid"),
        (r"\mathbb{E}[F] = 100", "misses some of the density of F"),
        # This is false, and a quadrature that saw no density would pass it.
        (r"\mathbb{E}[F] = 0", "misses some of the density of F"),
    ],
)
def test_what_cannot_be_computed_is_neither_passed_nor_called_false(tex, reason, capsys):
    laws = {"C": Law(stats.cauchy()), "F": Law(stats.norm(100, 0.01))}
    with pytest.raises(check.Undecided, match=rf"^\(1\.1\) cannot be decided: .*({reason})"):
        check.equation("1.1", tex, NAMES | laws)
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    "tex",
    [
        r"is \le 9",
        r"I - I + 1 = 1",
        r"\int_0^1 \frac1x\, dx \ge 1 = 2",  # One link is in doubt, and the next is false.
        r"\sqrt{x} = x",  # It is undefined at some points, and false at others.
    ],
)
def test_a_refutation_outweighs_a_doubt(tex):
    with pytest.raises(AssertionError, match=r"^\(1\.1\) fails"):
        check.equation("1.1", tex, NAMES)


def test_a_series_that_seems_to_end_early_is_summed_again():
    late = {"p_#": lambda j: (j >= 100) * 0.5 ** (j - 99.0), "j": Whole(0)}
    check.equation("1.1", r"\sum_j p_j = 1", late)


@pytest.mark.parametrize("name", "rstuvwxyz")  # A name seeds its own values.
@pytest.mark.parametrize(
    ("tex", "bound"),
    [
        (r"\sqrt{N^2} = N", Between(-1, 3)),
        (r"|N| = N", Between(-0.001, 3)),
        (r"N \le 2.999", Between(-1, 3)),
        (r"|N - 2.5| \ge 0.5", Between(0, 5)),
        (r"|N| = N", Whole(-1, 99)),
        (r"N \le 98", Whole(-1, 99)),
        (r"N^2 \ge 1", Whole(-50, 50)),
        (r"N \ge 2", Whole(1)),
    ],
)
def test_an_equation_fails_at_an_end_a_sign_or_a_fifth_of_its_range(tex, bound, name):
    with pytest.raises(AssertionError, match="fails"):
        check.equation("1.1", tex.replace("N", name), {name: bound})


@pytest.mark.parametrize("count", range(2, 12))
def test_every_two_ranges_meet_at_all_four_corners(count):
    seen, letters = [], "abcfghjklmn"[:count]
    names = {letter: Between(1, 2) if k % 2 else Whole(1, 9) for k, letter in enumerate(letters)}
    names[f"F({', '.join('#' * count)})"] = lambda *values: seen.append(values) or 0
    check.equation("1.1", f"F({', '.join(letters)}) = 0", names)
    assert len(seen) <= 5 + 7
    for j, k in combinations(range(count), 2):
        ends = {(a, b) for a in (1, 2 if j % 2 else 9) for b in (1, 2 if k % 2 else 9)}
        assert ends <= {(values[j], values[k]) for values in seen}


def test_an_array_reaches_both_ends_and_keeps_its_entries_apart():
    seen = []
    check.equation("1.1", "F = 0", {"a": Between(-1, 3, 4), "F": lambda a: seen.append(a) or 0})
    assert (np.min(seen), np.max(seen)) == (-1, 3)
    assert all(len(set(a)) == 4 for a in seen)


def test_a_condition_can_exclude_an_end():
    check.equation("1.1", r"x / x = 1 \text{ for } x \ne 0", {"x": Between(0, 1)})


@pytest.mark.parametrize(
    "tex",
    [
        r"\int_0^t \cos z \,\mathrm{d}z = @ \sin t",
        r"\int^t_0 \cos z~\mathrm d z = @ \operatorname{sin} t",
        r"\int\limits_0^t \cos z \, {\rm d} z = \int_0^t @ \cos z \, d z",
        r"\int_0^t \mathrm{e}^{z} \text{d}z = @ (\exp\left\{ t \right\} - 1)",
        r"\frac{\mathrm{d}}{\mathrm{d}t} \ln(3 + t) = @ \cfrac{1}{\lvert t + 3 \rvert}",
        r"\mathbb E[w] = @ 0.7",
        r"\mathrm{Var}(w) + \text{Var}(w) + \operatorname*{var} w = @ 5.07",
        r"\mathrm{Tr}(a a^\mathsf{T}) = @ \lVert a \rVert^2",
        r"\det \begin{bmatrix} x & 0 \\[2pt] 0 & x^\prime \end{bmatrix} = @ x x^{\prime}",
        r"\sum^{J}_{m=1} 2m \geqslant @ J (J + 1) \text{ for } J \neq 2",
        r"$$ t + t = @ 2t \tag*{1.1} $$",
        r"$t + t = @ 2t$",
        "\\[ t + t % twice\n = @ 2t. \\]",
        r"\begin{equation}\label{eq:two} \begin{split} t + t &= @ 2t \end{split} \end{equation}",
        r"\begin{align*} (t + 1)^2 &= t^2 + t \nonumber \\[1ex] &\quad + t + @ 1 \end{align*}",
        r"\begin{align} t + t &= 2t \\ -x - x &= -@ 2x \\ \end{align}",
        r"\begin{alignat}{2} t + t &= 2t & x x &= @ x^2 \end{alignat}",
        r"\begin{gather} t + t = 2t \\ x x = @ x^2 \end{gather}",
        r"t + t = 2t \qquad x x = @ x^2",
    ],
)
def test_reads_the_usual_ways_of_writing_the_same_thing(tex):
    check.equation("1.1", tex.replace("@", ""), NAMES)
    with pytest.raises(AssertionError, match="fails"):
        check.equation("1.1", tex.replace("@", r"3 \times"), NAMES)


def test_an_integral_that_overflows_is_undecided_without_being_refined():
    nodes = []

    def growing(t):
        nodes.append(np.size(t))
        return np.exp(t)

    with pytest.raises(check.Undecided):
        check.equation("1.1", r"\int_0^\infty g(t)\, dt = 1", REALS | {"g(#)": growing})
    assert sum(nodes) < 200


def test_a_later_name_replaces_an_earlier_one_however_its_holes_are_written():
    check.equation("1.1", "h(t) = e^t", NAMES | {"h(#)": np.exp})
    with pytest.raises(AssertionError, match="fails"):
        check.equation("1.1", r"h(t) = \sin t + \cos t", NAMES | {"h(#)": np.exp})


def test_a_name_may_not_hide_arithmetic():
    with pytest.raises(ValueError, match="may not hold arithmetic"):
        check.equation("1.1", "x + t = 1", {"x + t": 1})


def test_a_function_may_ask_only_for_bound_names():
    with pytest.raises(ValueError, match="asks for y, which is not bound"):
        check.equation("1.1", "x = 1", {"x": lambda y: 1})


def test_an_error_in_a_function_says_at_which_point():
    with pytest.raises(ZeroDivisionError) as error:
        check.equation("1.1", "F = F", {"x": Between(0, 1), "F": lambda x: 1 / x})
    assert "at x = 0, " in error.value.__notes__[0]


def test_a_failure_gives_the_point_the_sides_and_the_link():
    with pytest.raises(AssertionError) as error:
        check.equation("1.1", "n = n = 2n", {"n": Whole(3, 3)})
    assert str(error.value).splitlines() == [
        "(1.1) fails: at n = 3, the left is 3 and the right is 6,",
        "off by 3 where 3e-08 is allowed",
        "",
        "    n = n = 2n",
        "          ^",
    ]
