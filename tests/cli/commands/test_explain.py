"""`primlet explain`."""


def verdicts(done):
    return [tuple(line.split()[:2]) for line in done.lines[2:]]


def test_the_table_lists_the_implementations_in_the_order_tried(primlet):
    done = primlet("explain --softmax --axis=0 64x1000")
    assert done.lines[0].startswith("--softmax --axis=0 64x1000 on cpu (")
    assert verdicts(done)[:2] == [("jit:rows", "declines"), ("jit:columns", "chosen")]
    assert verdicts(done)[-1] == ("ref:any", "accepts")
    assert "1000" in done.lines[2]
    assert done.status == 0


def test_nothing_is_allocated_on_any_engine(primlet, engine):
    done = primlet(f"explain --engine={engine.name} --eltwise --dir=FWD_I,BWD_D 1000000x1000000")
    assert (done.out.count("chosen"), done.status) == (2, 0)


def test_skip_impl_moves_the_choice(primlet):
    assert verdicts(primlet("explain --softmax --skip-impl=jit 64x1000"))[-1] == ("ref:any", "chosen")


def test_a_problem_that_nothing_takes_gives_every_reason_and_status_1(primlet):
    done = primlet("explain --softmax --attr-acc-mode=f16 64x1000")
    assert {verdict for _, verdict in verdicts(done)[:-1]} == {"declines"}
    assert ("no implementation accepts" in done.lines[-1], done.status) == (True, 1)
    done = primlet("explain --softmax --axis=2 64x1000")
    assert ("bad axis" in done.lines[-1], done.status) == (True, 1)


def test_it_knows_every_driver(primlet):
    done = primlet("explain --lnorm --dir=FWD_D,BWD_DW --flags=CM 64x1000 --reduction 64x1000:64 --binary 64x1000:64")
    assert (done.out.count("chosen"), done.status) == (4, 0)
