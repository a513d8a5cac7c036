"""AMD's own aiter on the CPU: its real look-up, padding and merge, over recorded GPU ops.

    with install(tmp_path / "site", "gfx942", 80) as aiter:
        assert aiter.dispatch([shape(16)], tuned_csv) == [Dispatch("hipb_mm", 7)]
        project.tune(env=aiter.env)  # a gemmtune that finds it installed

A test that only asks about files takes `shared.shared_aiter()`, which starts once.

This release, 0.1.7.post2.dev18, differs from 0.1.20:

- Its key has no `gfx` and no `bpreshuffle`. Rows that differ only in those fail to load, and a
  preshuffled row serves plain weights too.
- Its libtypes are torch, hipblaslt, skinny and asm. Any other raises when a GEMM reaches it.
- Its merge needs equal headers, ignores `cu_num`, and silently keeps the lowest `us`.

`patches.py` lists all that is changed in it. `tests/consumers/aiter/fake_aiter.py` imitates the
releases that it cannot stand for.
"""
