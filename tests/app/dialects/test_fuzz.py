"""The two parsers that read what people type: any text gets an answer or a named error."""

from contextlib import suppress
from decimal import Decimal, localcontext
from math import ceil

from hypothesis import given, settings
from hypothesis import strategies as st

from app.dialects.decoding.quantity import MAX_AMOUNT, parse_quantity
from app.dialects.gpus.topo_matrix import MatrixError, parse_matrix
from app.simulate.builders import bridged_pairs, cube_mesh
from tests.support.builders import SAMPLE_MATRIX
from tests.support.profiles import scaled

POWERS = {"n": -9, "u": -6, "m": -3, "": 0, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
SCALES = {suffix: Decimal(10) ** power for suffix, power in POWERS.items()}
SCALES |= {f"{letter}i": Decimal(1024**n) for n, letter in enumerate("KMGTPE", start=1)}
SCALES |= {f"e{power}": Decimal(10) ** power for power in (-99, -4, 0, 7, 99)}
SCRAPS = st.text(max_size=4) | st.sampled_from(
    ["GPU0", "GPU3", "GPU9999", "X", "NV0", "NV99", "SYS", "NIC0", "Legend", "\n", "\x1b[4m", "٣"]
)


@st.composite
def damaged_matrices(draw):
    text = draw(st.sampled_from([SAMPLE_MATRIX, bridged_pairs(2), cube_mesh()]))
    for _ in range(draw(st.integers(1, 4))):
        at, lost, source = (draw(st.integers(0, most)) for most in (len(text), 12, len(text)))
        text = text[:at] + draw(SCRAPS | st.just(text[source : source + 30])) + text[at + lost :]
    return text


@settings(max_examples=scaled(1000))
@given(damaged_matrices() | st.text())
def test_any_matrix_is_square_and_symmetric_or_refused(text):
    with suppress(MatrixError):
        scores = parse_matrix(text).pair_scores
        assert scores == tuple(zip(*scores, strict=True))
        assert all(
            (score == 0) == (i == j) for i, row in enumerate(scores) for j, score in enumerate(row)
        )


@settings(max_examples=scaled(1000))
@given(
    st.text("0123456789+-.eEinumkKMGTP _٣\n", max_size=12) | st.text() | st.floats() | st.integers()
)
def test_anything_is_an_amount_that_fits_the_index_or_is_refused(quantity):
    try:
        amount, cause = parse_quantity(quantity, milli=True), "is negative"
    except ValueError as error:
        amount, cause = 0, str(error)

    assert 0 <= amount <= MAX_AMOUNT
    assert "is not a quantity" in cause or "is negative" in cause


@settings(max_examples=scaled(500))
@given(st.integers(0, 10**20), st.text("0123456789", max_size=12), st.sampled_from(list(SCALES)))
def test_a_quantity_is_what_decimal_arithmetic_makes_of_it(whole, fraction, suffix):
    with localcontext(prec=300):
        exact = Decimal(f"{whole}.{fraction}") * SCALES[suffix] * 1000

    assert parse_quantity(f"{whole}.{fraction}{suffix}", milli=True) == min(ceil(exact), MAX_AMOUNT)
