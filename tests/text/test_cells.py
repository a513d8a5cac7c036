import pytest

from gemmtune.gemm import DType
from gemmtune.text.cells import parse_boolean, parse_dimension, parse_dtype


@pytest.mark.parametrize("cell", ["4096", "4096.0", "4096,00", "4096.000", "+4096", "04096"])
def test_whole_number_is_read_in_any_unambiguous_spelling(cell):
    assert parse_dimension(cell) == 4096


@pytest.mark.parametrize("cell", ["4.096", "1.000", "4,096", "128.000"])
def test_separator_that_may_group_thousands_is_ambiguous(cell):
    with pytest.raises(ValueError, match="ambiguous"):
        parse_dimension(cell)


@pytest.mark.parametrize(
    "cell", ["", "0", "-1", "1.5", "40 96", "4_096", "2**12", "1.02E+04", "nan", "9" * 5000]
)
def test_anything_else_is_no_dimension(cell):
    with pytest.raises(ValueError, match="expected a positive whole number"):
        parse_dimension(cell)


def test_dimension_must_fit_a_c_int():
    assert parse_dimension("2147483647") == 2**31 - 1
    with pytest.raises(ValueError, match="at most 2147483647"):
        parse_dimension("2147483648")


@pytest.mark.parametrize(("true", "false"), [("TRUE", "false"), ("1", "0"), ("WAHR", "FALSCH")])
def test_booleans_are_read_as_spreadsheets_save_them(true, false):
    assert (parse_boolean(true), parse_boolean(false)) == (True, False)


@pytest.mark.parametrize("cell", ["", "2", "None"])
def test_unclear_boolean_is_refused(cell):
    with pytest.raises(ValueError, match="True or False"):
        parse_boolean(cell)


@pytest.mark.parametrize("cell", ["bf16", "BFloat16", "dtypes.bf16", "torch.bfloat16"])
def test_dtype_is_read_in_aiters_and_torchs_spellings(cell):
    assert parse_dtype(cell) is DType.BF16


@pytest.mark.parametrize("cell", ["fp8", "dtypes.fp8"])
def test_bare_fp8_is_ambiguous_and_both_meanings_are_named(cell):
    with pytest.raises(ValueError, match=r"ambiguous.*e4m3fnuz .*e4m3fn "):
        parse_dtype(cell)


@pytest.mark.parametrize(
    ("cell", "value"),
    [("5E+00", 5), ("1.6E+01", 16), ("1,60E+01", 16), ("4.096000e+03", 4096), ("1.0e1", 10)],
)
def test_scientific_notation_is_read_where_it_shows_every_digit(cell, value):
    assert parse_dimension(cell) == value


@pytest.mark.parametrize("cell", ["1.28E+05", "4E+03", "1.65E+01", "5E-01", "-1.6E+01", "1E+99"])
def test_scientific_notation_is_refused_where_it_is_rounded_or_no_dimension(cell):
    with pytest.raises(ValueError, match="expected a positive whole number"):
        parse_dimension(cell)
