from rlkit.report import Labels


class Address:
    """As a URL of httpx, it hides its password only from `repr`."""

    def __str__(self):
        return "https://u:sesame@sim.test"


def test_a_password_in_an_objects_text_is_in_no_label_or_cell():
    labels = Labels([{"env.url": Address(), "gamma": 0.5}])
    assert labels.text(0).startswith("env.url=<secret ") and labels.text(0).endswith("gamma=0.5")
    assert labels.cells(0)["env.url"].startswith("<secret ")
