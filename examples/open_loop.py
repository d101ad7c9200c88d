"""A stage that scores a planner in open loop, and draws some plans. See docs/own-model.md."""

import torch
from matplotlib.figure import Figure
from torch.utils.data import DataLoader

import milemark

PICTURES = 4


def draw(samples: milemark.FeatureDataset, planner: torch.nn.Module) -> Figure:
    """Draw the samples that move furthest sideways, one of a scene, over the drivable area."""
    bends = torch.cat([b["ego_future"][:, -1, 1].abs() for b in DataLoader(samples, 512)])
    ids = samples.ids
    by_scene = {ids[index].rpartition("/")[0]: index for index in bends.argsort().tolist()}
    chosen = sorted(by_scene.values(), key=lambda index: -bends[index])[:PICTURES]
    (batch,) = DataLoader(samples, batch_sampler=[chosen])
    plans = planner(None, batch)
    figure = Figure(figsize=(3 * PICTURES, 3.6), layout="constrained")
    for row, axes in enumerate(figure.subplots(1, len(chosen), squeeze=False)[0]):
        area = batch["drivable_area"][row].T  # its cells are a metre wide
        edges = [side * len(area) / 2 for side in (-1, 1, -1, 1)]
        axes.imshow(area, origin="lower", extent=edges, cmap="Greys", vmin=0, vmax=5)
        others = batch["agents"][row, :, -1][batch["agents_mask"][row, :, -1]]
        axes.plot(*others[:, :2].T, "s", color="dimgrey", markersize=4, label="others")
        log = batch["ego_future"][row][batch["ego_future_mask"][row]]
        axes.plot(*log[:, :2].T, color="black", linewidth=3, label="log")
        axes.plot(*plans[row, 0, :, :2].T, color="tab:orange", label="first mode")
        axes.plot(*plans[row, :, -1, :2].T, ".", color="tab:blue", label="ends of all modes")
        axes.set(xlim=edges[:2], ylim=edges[2:], xlabel="x (m)")
        axes.set_title(ids[chosen[row]], fontsize=9, parse_math=False)
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def score(stage: milemark.Stage) -> None:
    planner = milemark.load_planner(stage.input("outputs/train/policy.safetensors"))
    samples = stage.samples("validation")
    scores = milemark.evaluate_open_loop(samples, planner)["horizons"]
    stage.log_metrics(scores)
    for horizon, own in scores.items():
        names = [name for name in own if name != "samples" and own["samples"]]
        print(f"ADE at {horizon}:", ", ".join(f"{name} {own[name]['ade']:.2f} m" for name in names))
    draw(samples, planner).savefig(stage.folder / "plans.png", dpi=80)


if __name__ == "__main__":
    milemark.run_as_stage("open_loop", score)
