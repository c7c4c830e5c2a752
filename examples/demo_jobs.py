"""The jobs of demo.py. Most are short forms of the examples that they import, which also credit the data.

Every setting is fixed, and held-out data is only ever measured. A result is of one split and one seed.
"""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import demo_maze
import digits_embedding
import garch
import learn_a_filter
import learning_to_rank
import networkx as nx
import numpy as np
import register_images
import torch
import trace_series
from matplotlib.axes import Axes
from matplotlib.dates import YearLocator
from scipy import signal, stats
from sklearn.datasets import load_diabetes
from sklearn.linear_model import LinearRegression
from torch import Tensor, nn
from training import perceptron, split

import gradops


class Result(NamedTuple):
    measure: str
    values: dict[str, float]


class Job(NamedTuple):
    title: str
    functions: str
    run: Callable[[torch.device, Axes], Result]


def minimise(loss: Callable[[], Tensor], parameters: Iterable[Tensor], steps: int, rate: float) -> None:
    optimizer = torch.optim.Adam(parameters, rate)
    for _ in range(steps):
        optimizer.zero_grad()
        loss().backward()
        optimizer.step()


def rank_patients(device: torch.device, axes: Axes) -> Result:
    """The loss sees only the order of the scores, and of the patients' progression after a year."""
    # scikit-learn's own scaling uses all the rows, held-out ones included.
    data = split(*load_diabetes(return_X_y=True, scaled=False), device)
    train, test = ((x - data.train_x.mean(0)) / data.train_x.std(0) for x in (data.train_x, data.test_x))
    model = perceptron(train.shape[1], 32, 1, device)
    true_ranks = gradops.soft_rank(data.train_y.float(), strength=0)

    def loss() -> Tensor:
        return (gradops.soft_rank(model(train).squeeze(-1)) - true_ranks).square().mean()

    scores = {"before training": model(test).detach().cpu()}
    minimise(loss, model.parameters(), steps=50, rate=3e-3)
    scores["trained on soft ranks"] = learned = model(test).detach().cpu()
    scores["linear regression"] = LinearRegression().fit(train.cpu(), data.train_y.cpu()).predict(test.cpu())

    truth = data.test_y.cpu()
    axes.scatter(stats.rankdata(truth), stats.rankdata(learned), s=14)
    axes.set(xlabel="true rank of a held-out patient", ylabel="predicted rank")
    return Result(
        f"Spearman's coefficient on {len(truth)} held-out patients",
        {name: stats.spearmanr(each, truth).statistic for name, each in scores.items()},
    )


def order_lists(device: torch.device, axes: Axes) -> Result:
    """Each list is the people of one insurance plan, and the most relevant will see a doctor most often."""
    train, _, test = learning_to_rank.make_split(learning_to_rank.load_lists(device), seed=0)

    def scores_after(loss: nn.Module) -> Tensor:
        model = perceptron(train.features.shape[-1], 32, 1, device)
        minimise(
            lambda: loss(learning_to_rank.score(model, train), train.relevance, train.mask),
            model.parameters(),
            steps=30,
            rate=1e-2,
        )
        return learning_to_rank.score(model, test).detach()

    learned = scores_after(gradops.nn.NDCGLoss(k=learning_to_rank.K))
    scores = {
        "a random order": torch.zeros_like(learned),  # scikit-learn averages over the orders of ties
        "trained on NDCG": learned,
        "trained on the squared error": scores_after(learning_to_rank.SquaredError()),
    }

    first = learned.masked_fill(~test.mask, -torch.inf).topk(30).indices
    grades = test.relevance.gather(1, first).sum(0) / test.mask.gather(1, first).sum(0)
    axes.bar(np.arange(len(grades)) + 1, grades.cpu(), label="the learned order")
    average = (test.relevance.sum(1) / test.mask.sum(1)).mean().item()
    axes.axhline(average, color="tab:orange", label="a list's average")
    axes.set(xlabel="place in a held-out list", ylabel="mean relevance, from 0 to 4")
    axes.legend()
    return Result(
        f"NDCG@{learning_to_rank.K} on {len(learned)} held-out lists of people, by their visits to a doctor",
        {name: learning_to_rank.judge(each, test) for name, each in scores.items()},
    )


def embed_digits(device: torch.device, axes: Axes) -> Result:
    data = digits_embedding.load_images(device)
    model = perceptron(data.train_x.shape[1], 128, digits_embedding.EMBEDDING_SIZE, device)
    digits_embedding.train_embedding(model, data, steps=200)
    pixels, learned = map(digits_embedding.cosine_similarities, (data.test_x, model(data.test_x).detach()))

    digits_embedding.draw_similarities(axes, learned, data.test_y)
    axes.set(xticks=[-1, -0.5, 0, 0.5, 1], xlabel="cosine similarity of two held-out images")
    return Result(
        f"Share of the same digit among the 30 nearest, for {len(learned)} held-out images",
        {
            name: digits_embedding.search(each, data.test_y)[:, :30].mean().item()
            for name, each in (("raw pixels", pixels), ("the learned embedding", learned))
        },
    )


def align_images(device: torch.device, axes: Axes) -> Result:
    """A flower's blue channel and its redness, which hardly correlate, start turned and shifted."""
    misalignment = torch.tensor(register_images.MISALIGNMENT, device=device)
    fixed, moving = register_images.load_images(misalignment)
    start = torch.zeros_like(misalignment)
    found = register_images.register(register_images.negative_information, fixed, moving, shrinks=(16, 8, 4))

    axes.imshow(fixed.squeeze().cpu(), cmap="gray")
    poses = {"at the start": start, "aligned": found}
    for (name, pose), colour in zip(poses.items(), ("tab:orange", "deepskyblue"), strict=True):
        moved, overlap = register_images.sample(moving, register_images.positions(pose))
        register_images.outline(axes, moved.where(overlap, torch.nan), colour)
        axes.plot([], color=colour, label=name)
    axes.set(xticks=[], yticks=[], xlabel="Photograph: danielbuechele, CC BY 2.0")
    axes.legend(loc="lower left")
    return Result(
        "Mean distance of a pixel from its true place, in pixels",
        {name: register_images.distance(pose, misalignment).item() for name, pose in poses.items()},
    )


def average_series(device: torch.device, axes: Axes) -> Result:
    """The same event comes at a different time in each series, so their plain mean smears it."""
    train, train_labels, test, test_labels = trace_series.load_trace(device)
    # Every third step, which leaves a ninth of the work.
    series = train[train_labels == trace_series.AVERAGED_CLASS, ::3]
    held_out = test[test_labels == trace_series.AVERAGED_CLASS, ::3]
    centres = {
        "the plain mean": series.mean(0, keepdim=True),
        "the soft-DTW mean": trace_series.barycentre(series, steps=60),
    }

    axes.plot(series[..., 0].T.cpu(), color="silver", linewidth=0.6)
    for (name, centre), colour in zip(centres.items(), ("tab:orange", "tab:blue"), strict=True):
        axes.plot(centre.flatten().cpu(), color=colour, linewidth=2, label=name)
    axes.set(xlabel="step")
    axes.legend(loc="upper right")
    return Result(
        f"Mean DTW distance to {len(held_out)} held-out series of the Trace data",
        {name: gradops.soft_dtw(each, held_out, gamma=0).mean().item() for name, each in centres.items()},
    )


def recover_equaliser(device: torch.device, axes: Axes) -> Result:
    """The recordings are simulated, so the true settings and the least possible error are known."""
    x, y = learn_a_filter.record(0, device)
    learned, held_out = learn_a_filter.learn(x[:1], y[:1], steps=150), learn_a_filter.record(1, device)
    flat, hidden = map(learned.new_tensor, (learn_a_filter.FLAT, learn_a_filter.HIDDEN))

    hertz = np.geomspace(30, 7900, 300)
    for name, bands, style in (
        ("hidden", hidden, {"color": "silver", "linewidth": 6}),
        ("learned", learned, {}),
    ):
        _, gain = signal.sosfreqz(learn_a_filter.sections_of(bands).cpu(), hertz, fs=learn_a_filter.RATE)
        axes.semilogx(hertz, 20 * np.log10(abs(gain)), label=name, **style)
    axes.set(xlabel="frequency in Hz", ylabel="gain in dB")
    axes.legend()
    settings = {"before training": flat, "the learned settings": learned, "the hidden settings": hidden}
    return Result(
        "RMS error on held-out recordings, which are simulated and have some hiss",
        {name: learn_a_filter.error_of(bands, *held_out).item() for name, bands in settings.items()},
    )


def solve_maze(device: torch.device, axes: Axes) -> Result:
    maze = demo_maze.Maze(device)
    logits = demo_maze.train(maze)

    demo_maze.draw(axes, maze, logits)
    return Result(
        f"Mean steps to the goal from every cell, giving up after {demo_maze.HORIZON}",
        {
            "before training": demo_maze.mean_steps(maze, torch.zeros_like(logits)),
            "the learned policy": demo_maze.mean_steps(maze, logits),
            "the shortest paths": maze.mean_shortest_path(),
        },
    )


def split_club(device: torch.device, axes: Axes) -> Result:
    """Zachary's karate club (1977) broke in two. The model knows its friendships, and the leaders' sides."""
    club = nx.karate_club_graph()
    sides = torch.tensor([side == "Officer" for _, side in club.nodes(data="club")], device=device).long()
    leaders, others = [0, len(club) - 1], slice(1, -1)
    edges = torch.tensor([*club.to_directed().edges, *zip(club, club, strict=True)], device=device)
    sources, targets = (gradops.Segments(ids, len(club)) for ids in edges.T)  # sorted once for all steps
    votes = torch.zeros(len(club), 2, device=device, requires_grad=True)
    affinities = torch.zeros(len(edges), device=device, requires_grad=True)

    def logits() -> Tensor:
        attention, x = gradops.segment_softmax(affinities, targets), votes
        for _ in range(3):
            x = gradops.gather_reduce(x, sources, targets, weight=attention)
        return x

    minimise(
        lambda: nn.functional.cross_entropy(logits()[leaders], sides[leaders]), [votes, affinities], 50, 0.05
    )
    guesses = logits().argmax(1)

    colours = [np.where(each.cpu(), "tab:orange", "tab:blue") for each in (guesses, sides)]
    sizes = [320 if member in leaders else 110 for member in club]
    style = {"node_size": sizes, "linewidths": 2.5, "edge_color": "silver", "with_labels": False}
    places = nx.kamada_kawai_layout(club, weight=None)
    nx.draw_networkx(club, places, ax=axes, node_color=colours[0], edgecolors=colours[1], **style)
    axes.set(xlabel="inside: the predicted side; rim: the true side")
    larger = sides[others].bincount().argmax()
    return Result(
        f"Accuracy on the sides of {len(club) - 2} members of a karate club, given those of its two leaders",
        {
            name: (each == sides)[others].float().mean().item()
            for name, each in (("one side for all", larger), ("message passing", guesses))
        },
    )


def fit_volatility(device: torch.device, axes: Axes) -> Result:
    """The step is one line in garch.py. It runs on the CPU, where SciPy's optimiser is."""
    days, returns = garch.load_returns()
    fit = garch.fit(garch.garch_variances, returns, mu=0, omega=0.05, alpha=0.1, beta=0.85)

    parameters = [returns.new_tensor(fit[name]) for name in ("omega", "alpha", "beta")]
    spread = 2 * garch.garch_variances(returns - fit["mu"], garch.backcast(returns), *parameters).sqrt()
    axes.plot(days, returns, color="silver", linewidth=0.5, label="the S&P 500's daily return")
    axes.plot(days, spread, color="tab:blue", linewidth=0.8, label="± 2 fitted deviations")
    axes.plot(days, -spread, color="tab:blue", linewidth=0.8)
    axes.xaxis.set_major_locator(YearLocator(5))
    axes.set(ylabel="per cent", ylim=(-16, 13))
    axes.legend(loc="lower right")
    return Result(
        f"Log-likelihood of the {len(returns)} daily returns of the S&P 500 that were fitted",
        {
            "a constant variance": stats.norm(*stats.norm.fit(returns)).logpdf(returns).sum(),
            "GARCH(1,1) as a recurrence": fit["log-likelihood"],
            "GARCH(1,1) by the arch package": garch.fit_with_arch(returns, vol="GARCH")["log-likelihood"],
        },
    )


JOBS = [
    Job("Rank diabetes patients", "soft_rank", rank_patients),
    Job("Order lists by relevance", "nn.NDCGLoss", order_lists),
    Job("Embed handwritten digits", "nn.HistogramLoss", embed_digits),
    Job("Align two images", "mutual_information", align_images),
    Job("Average time series", "soft_dtw", average_series),
    Job("Recover an equaliser", "sosfilt", recover_equaliser),
    Job("Learn the way through a maze", "masked_log_prob and gae", solve_maze),
    Job("Label a graph", "segment_softmax and gather_reduce", split_club),
    Job("Model a market's volatility", "recurrence", fit_volatility),
]
