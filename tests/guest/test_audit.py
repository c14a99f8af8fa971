"""The audit under a real kernel. numactl placed the ranks: see inside/jobs.py."""


def said(report, rule, *outcomes):
    return {
        s for f in report["findings"] if f["rule"] == rule and f["outcome"] in outcomes for s in f["subjects"]
    }


def test_a_well_placed_job_passes(guest):
    report = guest.json("audit/clean")
    assert [(rank["cpus"], rank["gpus"]) for rank in report["ranks"]] == [
        ([0, 1, 2, 3], ["gpu0"]),
        ([4, 5, 6, 7], ["gpu1"]),
    ]
    assert {f["outcome"] for f in report["findings"]} == {"pass", "not-applicable"}
    assert report["jobs"][0]["launch_line"] is None


def test_remote_pages_are_found_but_interleaving_and_a_node_without_memory_are_not_blamed(guest):
    report = guest.json("audit/bad", status=1)
    assert said(report, "remote-pages", "warn") == {"job0_rank0"}
    (pages,) = report["ranks"][0]["memory"]["nodes"]
    assert pages["numa"] == 1 and 48 << 20 <= pages["size_bytes"] < 64 << 20
    assert said(report, "memory-binding", "warn") == {"job0_rank3"}


def test_a_rank_far_from_its_gpu_is_told_from_an_allocation_that_is(guest):
    report = guest.json("audit/bad", status=1)
    far = {
        f["subjects"][0]: f["message"]
        for f in report["findings"]
        if f["rule"] == "gpu-distance" and f["outcome"] == "warn"
    }
    assert far.keys() == {"job0_rank1", "job1_rank0"}
    assert "allocation (CPUs 10-11)" in far["job1_rank0"] and "allocation" not in far["job0_rank1"]
    line = report["jobs"][0]["launch_line"]
    assert "mpirun" in line and "CUDA_VISIBLE_DEVICES=" in line and "No rank gets gpu[0-1]" not in line


def test_another_users_process_is_not_checked(guest):
    report = guest.json("audit/foreign")
    assert report["ranks"][0]["cpus"] == [0, 1, 2, 3] and report["ranks"][0]["memory"] is None
    for rule in ("remote-pages", "gpu-distance", "gpu-mask"):
        assert said(report, rule, "not-checked") and not said(report, rule, "pass")
