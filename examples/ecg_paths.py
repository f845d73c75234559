"""Training and held-out RSS against size, in both passes, on 2,000 points of an ECG."""

from pathlib import Path

import numpy as np
from common import ECG_FILE, command_line, new_figure, read_ecg, save
from sklearn.model_selection import train_test_split

import mars

PUBLISHED_FORWARD, PUBLISHED_KEPT = 27, 14  # Tselykh's, on another trace
MOST_TERMS = 1000  # one for each training row


def classic(max_terms: int) -> mars.MARSRegressor:
    return mars.MARSRegressor(1, max_terms, search="classic", max_knots=None, minspan=1, endspan=1)


def rss_by_size(model: mars.MARSRegressor, path: str, X: np.ndarray, y: np.ndarray) -> np.ndarray:
    sizes = range(1, len(model.forward_path_.terms) + 1)
    return np.array([np.sum((y - model.with_size(n, path).predict(X)) ** 2) for n in sizes])


def draw_pass(ax, title: str, training: np.ndarray, held_out: np.ndarray, chosen: int) -> None:
    for label, rss in ("training", training), ("held out", held_out):
        ax.semilogy(np.arange(1, len(rss) + 1), rss, label=label)
    ax.axvline(chosen, color="0.4", linestyle=":", label=f"{chosen} terms")
    ax.set(title=title, xlabel="terms", ylabel="RSS")
    ax.legend()


def report(name: str, forward: int, kept: int) -> None:
    print(
        f"{name}: {forward} forward terms, of which pruning keeps {kept}, or {kept / forward:.0%}"
    )


def main(data: Path, folder: Path) -> None:
    X, X_new, y, y_new = train_test_split(*read_ecg(data, 2000), test_size=0.5, random_state=0)
    long = classic(MOST_TERMS).fit(X, y)
    forward = rss_by_size(long, "forward", X_new, y_new)
    best = int(forward.argmin()) + 1
    # The held-out error may level off with no clear minimum, so also find where it does.
    enough = int(np.argmax(forward <= 1.05 * forward.min())) + 1
    pruned = classic(enough).fit(X, y)

    report("Published", PUBLISHED_FORWARD, PUBLISHED_KEPT)
    report("Least held-out RSS", best, classic(best).fit(X, y).n_terms_)
    report("First within 5% of it", enough, pruned.n_terms_)

    figure = new_figure(11, 4)
    left, right = figure.subplots(1, 2, sharey=True)
    draw_pass(left, "Forward pass", long.forward_path_.rss, forward, enough)
    backward = pruned.backward_path_.rss, rss_by_size(pruned, "backward", X_new, y_new)
    draw_pass(right, f"Backward pass from {enough} terms", *backward, pruned.n_terms_)
    left.set_ylim(forward.min() / 100, forward.max() * 2)
    save(figure, folder, "ecg_paths")


if __name__ == "__main__":
    main(**vars(command_line(__doc__, ECG_FILE)))
