"""Draw overview.png, the README's picture: `python docs/figures/overview.py`."""

import io
from pathlib import Path

from PIL import Image

from amplearn.core.figures import as_png, panels
from amplearn.experiments import learn
from amplearn.experiments.reports.learning import draw_curves
from amplearn.experiments.reports.policies import draw_arrows
from amplearn.qcircuits import HoppingWalk, draw

figure, (curves, lake) = panels(1, 2, size=(4.6, 3.1), width_ratios=[2, 1])

settings = {"task": "invasion", "damping": 0.2, "agents": 100, "trials": 40, "seed": 1}
run = learn("hopping", backend="fake:fez", **settings)
runs = {
    "hopping walk on fake:fez": run,
    "hopping walk, noiseless": run.controls["noiseless"],
    "classical W² (control)": run.controls["classical W²"],
    "classical": learn("classical", **settings),
}
draw_curves(curves, {label: one.curve for label, one in runs.items()}, "efficiency", one_band=True)
curves.legend(frameon=False, ncols=2, loc="lower right", handlelength=3, fontsize="small")
curves.set_title("Invasion game, damping 0.2, 100 learners", fontsize="medium")

run = learn("grover", "gym:FrozenLake-v1", env_options={"is_slippery": False}, agents=1, episodes=600, seed=1)
draw_arrows(lake, run.agent.policy()[0], run.task.grid_layout(), run.agent.critic.values[0])
lake.set_title("A Grover learner on FrozenLake", fontsize="medium")

circuit = draw(HoppingWalk([[4, 1], [1, 4]], percept=0).circuit())
top, bottom = (Image.open(io.BytesIO(as_png(part))) for part in (figure, circuit))
bottom.thumbnail((top.width, 480), Image.Resampling.LANCZOS)
picture = Image.new("RGB", (top.width, top.height + bottom.height), "white")
picture.paste(top)
picture.paste(bottom, ((top.width - bottom.width) // 2, top.height))
picture.quantize(128).save(Path(__file__).with_suffix(".png"), optimize=True)
