from gemmtune.text.table import parse_table


def test_space_after_a_quote_inside_a_cell_is_kept():
    (section,) = parse_table(["M,N,K,name", '1,2,"3" ,"k"" ;k" ']).sections
    assert section.rows[0].cells == ("1", "2", "3", 'k" ;k')
