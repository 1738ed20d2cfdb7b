from tests.support.model_server import Received, Step


def test_the_earliest_and_longest_marker_picks_the_script_and_its_last_step_repeats(server):
    server.script(Step("one"), Step("again"), marker="w1")
    server.script(Step("ten"), marker="w10")
    prompts = ("w1", "w10, after w1", "w1, before w10", "w1", "nobody")
    steps = [server.take(Received(None, "/", {}, {"input": [{"text": prompt}]})) for prompt in prompts]
    assert [step.text for step in steps[:4]] == ["one", "ten", "again", "again"] and steps[4].status == 400
    assert (len(server.requests("w1")), len(server.requests())) == (3, 5)
