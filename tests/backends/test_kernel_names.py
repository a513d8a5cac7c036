import pytest

from gemmtune.backends.kernel_names import is_same_kernel

NAME = "Cijk_Alik_Bljk_BBS_BH_MT64x16x64_MI16x16x1_SN_GSUAMB_K1_MIWT2_3_NTn1_SK0_WS32_WG64_2_1"


def test_parameters_that_a_release_adds_do_not_make_another_kernel():
    newer = NAME.replace("_K1", "_K1_LDSTI0").replace("_SK0", "_SK0_SKFTR0")
    assert is_same_kernel(NAME, newer) and is_same_kernel(newer, NAME)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("_BBS_", "_HHS_"),
        ("MT64x16x64", "MT64x16x32"),
        ("MIWT2_3", "MIWT2_4"),
        ("NTn1", "NT1"),
        ("WG64_2_1", "WG64_2_2"),
        (NAME.partition("_SN")[2], ""),
    ],
)
def test_another_type_a_changed_value_or_a_cut_name_does(old, new):
    assert not is_same_kernel(NAME, NAME.replace(old, new))


def test_names_of_other_libraries_must_be_equal():
    assert is_same_kernel("mm_fp32", "mm_fp32") and not is_same_kernel("mm_fp32", "mm_native")
