from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gemmtune.consumers.aiter.rows import key_of
from gemmtune.errors import InputError
from gemmtune.exports.output_csv import TunedCsv
from gemmtune.gemm import DType, Identity, Layout, Scale, Shape, Solution
from gemmtune.inputs.read_options import ReadOptions
from gemmtune.inputs.workload import read_workload
from gemmtune.journal.records import Pick, Tuned
from gemmtune.shape_features import AITER_FEATURES
from tests.consumers.aiter.fake_aiter import load_as_latest_does
from tests.exports.journals import state_of, tuned
from tests.inputs.real_files import real_aiter_file
from tests.journal.records import GPU
from tests.real_aiter.shared import loaded_by_aiter

IDENTITY = Identity("hipblaslt", "MI355X", "gfx950", 256, "1.0", "fingerprint")
SHAPE = Shape(128, 32, 6144, DType.BF16, DType.BF16)
OTHER_SHAPE = replace(SHAPE, m=1)
HEADER = (
    "gfx,cu_num,M,N,K,bias,dtype,outdtype,scaleAB,bpreshuffle,"
    "libtype,solidx,splitK,us,kernelName,err_ratio,tflops,bw\n"
)
SHAPE_KEY = "gfx950,256,128,32,6144,False,torch.bfloat16,torch.bfloat16,False,False"
RIVAL = SHAPE_KEY + ",asm,3,2,9.50,tile,0.0,5.3,207.8\n"
INT8 = "gfx942,80,8,16,32,True,torch.int8,torch.int32,True,False,ck,-1,0,1.5,ck_a8,0,0.01,1e-2\n"
FOREIGN = HEADER + RIVAL + INT8


@pytest.fixture
def path(tmp_path):
    return tmp_path / "tuned.csv"


def opened(path, content=None, our_indices=()):
    if content is not None:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    results = (tuned(each, index) for each in (SHAPE, OTHER_SHAPE) for index in our_indices)
    return TunedCsv(path, state_of(*results, identity=IDENTITY))


def row(shape=SHAPE, index=77, time_us=8.27421, kernel="Cijk"):
    return Tuned(shape, GPU, Pick(Solution(index, "name", kernel), time_us)).as_row()


def has_foreign_row(output, identity, shape):
    return not output.without_row_of_others(identity, [shape])


def indices(path):
    return [values["solidx"] for values in loaded_by_aiter(path).values()]


def each_line(change):
    return "".join(change(line) + "\n" for line in FOREIGN.splitlines())


@pytest.mark.parametrize("content", [None, ""])
def test_row_has_the_spelling_and_figures_of_aiters_tuner(path, content):
    assert opened(path, content).write(IDENTITY, [row()]) == 1
    expected = HEADER + SHAPE_KEY + ",hipblaslt,77,0,8.2742,Cijk,0.0,6.08,238.61\n"
    assert path.read_bytes() == expected.encode()


def test_time_is_never_zero(path):
    opened(path).write(IDENTITY, [row(time_us=0.00001)])
    assert loaded_by_aiter(path)[key_of(IDENTITY, SHAPE)]["us"] == 0.0001


def test_our_rows_follow_the_foreign_ones_sorted_by_layer_and_m(path):
    rows = [row(replace(SHAPE, m=m, n=n), n + m) for m, n in [(10, 200), (10, 100), (9, 200)]]
    assert opened(path, FOREIGN).write(IDENTITY, rows) == 3
    assert path.read_text().startswith(FOREIGN)
    assert indices(path) == [3, -1, 110, 209, 210]


def test_later_of_two_rows_with_one_key_wins(path):
    rows = [row(replace(SHAPE, scale=Scale.TENSOR), 1), row(replace(SHAPE, scale=Scale.ROW), 2)]
    assert opened(path).write(IDENTITY, rows) == 1
    assert indices(path) == [2]


@pytest.mark.parametrize("change", [{"layout": Layout.NN}, {"lda": 8192}, {"batch": 2}])
def test_shape_that_the_key_cannot_hold_has_no_row(path, change):
    shape = replace(SHAPE, **change)
    assert opened(path).write(IDENTITY, [row(shape)]) == 0
    assert path.read_text() == HEADER
    assert not has_foreign_row(opened(path, FOREIGN), IDENTITY, shape)


def test_our_rows_of_an_earlier_run_disappear_unless_given_again(path):
    opened(path).write(IDENTITY, [row(), row(OTHER_SHAPE, 78)])
    opened(path, our_indices={77, 78}).write(IDENTITY, [row(index=79)])
    assert indices(path) == [79]


def test_row_is_ours_only_if_we_wrote_it_with_this_backend(path):
    hipblaslt = FOREIGN.replace("asm", "hipblaslt")
    assert not has_foreign_row(opened(path, hipblaslt, our_indices={3}), IDENTITY, SHAPE)
    assert has_foreign_row(opened(path, hipblaslt), IDENTITY, SHAPE)
    assert has_foreign_row(opened(path, FOREIGN, our_indices={3}), IDENTITY, SHAPE)


def test_row_is_not_ours_if_it_is_for_a_shape_or_gpu_that_our_solution_never_won(path):
    hipblaslt = FOREIGN.replace("asm", "hipblaslt")
    for content in (hipblaslt.replace(",128,", ",129,"), hipblaslt.replace(",256,", ",304,")):
        opened(path, content, our_indices={3}).write(IDENTITY, [])
        assert path.read_text() == content


def test_a_second_row_with_the_key_of_one_of_ours_is_refused(path):
    state = state_of(tuned(SHAPE, 77), identity=IDENTITY)
    TunedCsv(path, state).write(IDENTITY, state.table.rows())
    path.write_text(path.read_text() + RIVAL)
    with pytest.raises(InputError, match=":3: has the key of line 2"):
        TunedCsv(path, state)


def test_row_of_another_gpu_is_no_rival(path):
    assert not has_foreign_row(opened(path, FOREIGN), replace(IDENTITY, cu_num=304), SHAPE)


def test_foreign_row_wins_over_ours(path):
    assert opened(path, FOREIGN).write(IDENTITY, [row()], replace_others=[OTHER_SHAPE]) == 0
    assert path.read_text() == FOREIGN


@pytest.mark.parametrize("appended", ["", INT8.replace("gfx942", "gfx90a")])
def test_displaced_foreign_row_comes_back_when_ours_goes(path, appended):
    output = opened(path, HEADER + INT8 + RIVAL, our_indices={77})
    assert output.write(IDENTITY, [row()], replace_others=[SHAPE]) == 1
    assert indices(path) == [-1, 77]
    path.write_text(path.read_text() + appended)
    output.write(IDENTITY, [], replace_others=[SHAPE])
    assert path.read_text() == HEADER + INT8 + RIVAL + appended


def test_rows_that_someone_adds_or_removes_during_a_run_are_respected(path):
    output = opened(path, HEADER + RIVAL, our_indices={77})
    output.write(IDENTITY, [row(OTHER_SHAPE)])
    path.write_text(path.read_text().replace(RIVAL, "") + INT8)
    output.write(IDENTITY, [row(OTHER_SHAPE)])
    assert indices(path) == [-1, 77]


def test_file_damaged_during_a_run_is_not_overwritten(path):
    output = opened(path, FOREIGN)
    path.write_text(FOREIGN[:-20])
    for _ in range(2):
        with pytest.raises(InputError, match=r"tuned\.csv:3: "):
            output.write(IDENTITY, [row()])
    assert path.read_text() == FOREIGN[:-20]


def test_same_content_is_not_written_again_unless_the_file_is_gone(path):
    opened(path).write(IDENTITY, [row()])
    inode = path.stat().st_ino
    output = opened(path, our_indices={77})
    output.write(IDENTITY, [row()])
    assert path.stat().st_ino == inode
    path.unlink()
    output.write(IDENTITY, [row()])
    assert indices(path) == [77]


def test_needless_quotes_in_a_clean_file_stay(path):
    content = FOREIGN.replace("tile", '"tile"').replace("ck_a8", '"ck<1, 2>"')
    opened(path, content).write(IDENTITY, [row(OTHER_SHAPE)])
    assert path.read_text().startswith(content)


RESAVED = {
    "bom": FOREIGN.encode("utf-8-sig"),
    "utf-16": FOREIGN.encode("utf-16"),
    "crlf and blank lines": FOREIGN.replace("\n", "\r\n\r\n"),
    "decimal commas": FOREIGN.replace(",", ";").replace("9.50", "9,50").replace("0.01", "0,01"),
    "padded": FOREIGN.replace(",", ", "),
    "booleans": FOREIGN.replace("False", "FALSE").replace("True", "1"),
    "whole numbers as floats": FOREIGN.replace("asm,3", "asm,3.0").replace("6144", "6144.0"),
    "short dtype": FOREIGN.replace("torch.bfloat16", "bf16"),
    "columns reversed": each_line(lambda line: ",".join(reversed(line.split(",")))),
    "trailing commas": each_line(lambda line: line + ","),
    "cat with itself": FOREIGN * 2,
    "no final newline": FOREIGN.rstrip(),
}


@pytest.mark.parametrize("form", RESAVED)
def test_resaved_output_comes_out_clean(path, form):
    opened(path, RESAVED[form]).write(IDENTITY, [])
    assert path.read_bytes() == FOREIGN.encode()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (each_line(lambda line: line.partition(",")[2]), ":1: lacks gfx"),
        (each_line(lambda line: line + ",_tag"), ':1: .*"_tag" would be lost'),
        (HEADER.replace("bw", "bw,") + RIVAL.replace("\n", ",x"), ":1: .*unnamed column 19"),
        ("M,N,K,dtype\n1,2,3,bf16\n", ":1: .*shape list"),
        ("my notes\n", ':1: "my notes" is neither'),
        (FOREIGN + "#" + RIVAL, ":4: .* is neither"),
        (FOREIGN + "gfx950,256,1", ":4: .*has 3 cells; expected 18"),
        (FOREIGN.replace("asm,3", "asm,"), ":2: solidx is empty"),
        (FOREIGN.replace("asm,3", "asm,3.5"), ':2: solidx is "3.5"'),
        (FOREIGN + RIVAL.replace("9.50", "9.6"), ":4: has the key of line 2"),
    ],
)
def test_output_that_cannot_be_kept_whole_is_refused_untouched(path, content, message):
    with pytest.raises(InputError, match=rf"tuned\.csv{message}.*\n.*another with -o"):
        opened(path, content)
    assert path.read_text() == content


def test_folder_is_refused_as_output(tmp_path):
    with pytest.raises(InputError, match="is a folder"):
        opened(tmp_path)


def test_aiter_finds_every_row_and_the_file_reads_back(path):
    dimensions, dtypes = (
        st.integers(1, 2**31 - 1),
        st.sampled_from([each for each in DType if each in AITER_FEATURES]),
    )
    scales = st.sampled_from([Scale.NONE, Scale.TENSOR])
    shapes = st.builds(Shape, *[dimensions] * 3, dtypes, dtypes, st.booleans(), scales)
    kernels = st.text('ab_<,;" #', max_size=8).map(lambda text: f"k{text}k")

    @settings(derandomize=True, database=None, deadline=None, max_examples=40)
    @given(st.dictionaries(shapes, st.tuples(st.integers(0, 2**31), kernels), min_size=1))
    def check(winners):
        rows = [row(shape, index, kernel=kernel) for shape, (index, kernel) in winners.items()]
        opened(path, "").write(IDENTITY, rows)
        content = path.read_bytes()
        loaded = loaded_by_aiter(path)
        for shape, winner in winners.items():
            values = loaded[key_of(IDENTITY, shape)]
            assert (values["solidx"], values["kernelName"]) == winner
            assert type(values["solidx"]) is int
        assert set(read_workload([path], ReadOptions()).shapes) == set(winners)
        opened(path).write(IDENTITY, [])
        assert path.read_bytes() == content

    check()


def test_aiters_shipped_table_stays_byte_for_byte(path):
    shipped = real_aiter_file("bf16_tuned_gemm.csv").read_bytes()
    opened(path, shipped).write(IDENTITY, [row(replace(SHAPE, m=12345))])
    assert path.read_bytes().startswith(shipped)
    # Some of its rows differ only in gfx, which the real aiter of these tests cannot load.
    assert len(load_as_latest_does(path)) == 232 + 1


def test_aiters_older_table_is_refused_as_output(path):
    with pytest.raises(InputError, match=":1: lacks gfx, bpreshuffle"):
        opened(path, real_aiter_file("tuned_gemm_2025-08.csv").read_bytes())
