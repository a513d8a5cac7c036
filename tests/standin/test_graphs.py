"""Capturing and replaying graphs."""


def test_synchronising_allocating_or_loading_spoils_a_capture(run):
    run("""
        stream, out = new_stream(), byref(c_void_p())
        for forbidden in [
            ("hipStreamSynchronize", stream),
            ("hipMalloc", out, c_size_t(8)),
            ("hipModuleLoadData", out, b"code"),
        ]:
            must("hipStreamBeginCapture", stream, 0)
            assert call(*forbidden) == "StreamCaptureUnsupported"
            assert end_capture(stream)[0] == "StreamCaptureInvalidated"
    """)


def test_graphs_can_be_turned_off(run):
    run("assert call('hipStreamBeginCapture', new_stream(), 0) == 'NotSupported'", "--no-graphs")


def test_a_shape_is_captured_only_after_a_launch_and_runs_only_on_replay(run):
    run("""
        gemm = SquareGemm(new_stream())
        must("hipStreamBeginCapture", gemm.stream, 2)
        assert not gemm.launch()
        assert end_capture(gemm.stream)[0] == "StreamCaptureInvalidated"

        gemm.stream = new_stream()
        assert gemm.launch()
        fill(gemm.d, 0, gemm.BYTES, gemm.stream)
        must("hipStreamBeginCapture", gemm.stream, 0)
        assert gemm.launch()
        _, graph = end_capture(gemm.stream)
        assert set(gemm.result()) == {0}
        replay(graph, gemm.stream)
        assert set(gemm.result()) == {gemm.SIZE}
    """)
