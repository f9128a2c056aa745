import pytest

SETUP = """
import functools, numpy as np, sbcframe as sbc
data = sbc.generate_datasets(sbc.example_generator(), 30, seed=1)
SCALE = 1
"""
BACKEND = """
@functools.cache
def draw_count():
    return 50

class Mine(sbc.Backend):
    iid_draws = True

    def fit(self, generated, *, rng, cores):
        print("fitting")
        return {"mu": rng.normal(0, SCALE, draw_count()), "sigma": np.ones(draw_count())}
"""
RUN = """
results = sbc.compute_sbc(data, Mine(), cache="cache", **{})
print(results.n_reused, round(results.draws(0)["mu"].std() / SCALE), len(results.outputs))
"""


def execute(folder, *cells):
    import nbformat
    from nbclient import NotebookClient

    notebook = nbformat.v4.new_notebook(cells=[nbformat.v4.new_code_cell(cell) for cell in cells])
    NotebookClient(notebook, resources={"metadata": {"path": folder}}).execute()
    return [output for cell in notebook.cells for output in cell.outputs]


def printed(outputs):
    return "".join(output.get("text", "") for output in outputs).splitlines()


@pytest.mark.slow
def test_a_notebooks_backend_in_workers_and_from_the_cache(tmp_path):
    here, there = RUN.format({"n_jobs": 1}), RUN.format({"n_jobs": 2, "progress": True})
    cells = SETUP, BACKEND, there, BACKEND, here, "SCALE = 100", here, "results"
    outputs = execute(tmp_path, *cells)
    assert printed(outputs) == ["0 1 30", "30 1 30", "0 1 30"]
    assert "application/vnd.jupyter.widget-view+json" in outputs[0]["data"]
    assert "Changed: SCALE" in outputs[-1]["data"]["text/html"]
    assert printed(execute(tmp_path, SETUP, "# restarted\n" + BACKEND, here)) == ["30 1 30"]
