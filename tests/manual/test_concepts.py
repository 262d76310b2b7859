from manual.pages import blocks


def test_the_walk_through_narrowing_and_revoking(typed, workspace):
    (workspace / "src").mkdir()
    (workspace / "src/app.py").touch()
    (walk,) = blocks("docs/concepts.md", "sh")
    done = typed(walk)
    assert done.stdout.count("app.py") == 1, done.stderr
    assert "denied: cannot write" in done.stdout and "decided by" in done.stdout
    assert "oxios: the token was revoked" in done.stderr
