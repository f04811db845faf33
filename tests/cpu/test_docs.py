def test_the_examples_of_the_hal_page_run(examples):
    assert "1024.0" in examples("docs/hal.md")
