"""A motor premium as claim frequency times severity, with rating tables. The data are simulated."""

from pathlib import Path

import numpy as np
import pandas as pd
from common import command_line, write
from sklearn.model_selection import train_test_split

import mars

FEATURES = ["driver_age", "car_age", "power_kw", "area", "fuel"]


def simulate_policies(count: int = 60_000) -> pd.DataFrame:
    """Young drivers and cities claim more often. New and powerful cars cost more to mend."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "driver_age": rng.triangular(18, 40, 86, count).astype(int),
            "car_age": rng.integers(0, 20, count),
            "power_kw": rng.triangular(40, 70, 200, count).round(),
            "area": rng.choice(["country", "town", "city"], count, p=[0.3, 0.45, 0.25]),
            "fuel": rng.choice(["petrol", "diesel"], count),
            "years": rng.uniform(0.1, 2, count).clip(max=1),
        }
    )
    youth = (30 - table["driver_age"]).clip(lower=0)
    area = table["area"].map({"country": 0.75, "town": 1, "city": 1.4})
    frequency = 0.1 * np.exp(0.1 * youth) * area
    severity = 1200 * np.exp(0.006 * table["power_kw"] - 0.05 * table["car_age"].clip(upper=10))
    claims = rng.poisson(frequency * table["years"])
    cost = rng.gamma(1.5 * claims, severity / 1.5)
    return table.assign(claims=claims, cost=cost, true_premium=frequency * severity)


def counts(policies: pd.DataFrame) -> dict:
    return {"X": policies[FEATURES], "y": policies["claims"], "offset": np.log(policies["years"])}


def sizes(policies: pd.DataFrame) -> dict:
    claimed = policies[policies["claims"] > 0]
    mean_cost = (claimed["cost"] / claimed["claims"]).rename("cost_per_claim")
    return {"X": claimed[FEATURES], "y": mean_cost, "sample_weight": claimed["claims"]}


def main(folder: Path) -> None:
    train, held_out = train_test_split(simulate_policies(), random_state=0)
    frequency = mars.MARSRegressor(family="poisson").fit(**counts(train))
    severity = mars.MARSRegressor(family="gamma", link="log").fit(**sizes(train))

    tables = {}
    for name, model in ("frequency", frequency), ("severity", severity):
        table = tables[name] = model.rating_table(train[FEATURES], train["years"])
        print(f"Claim {name}", model.summary(), table, sep="\n\n")
        write(pd.DataFrame(table).to_csv(index=False), folder, f"motor_{name}.csv")
        print()

    X = held_out[FEATURES]
    premium = frequency.predict(X, offset=0.0) * severity.predict(X)  # for one year
    book = held_out.assign(premium=premium * held_out["years"])
    fifth = pd.qcut(premium, 5, labels=range(1, 6))
    totals = book.groupby(fifth)[["years", "premium", "cost"]].sum()
    print("Held-out policies, per year insured, from the cheapest fifth to the dearest:")
    print(totals[["premium", "cost"]].div(totals["years"], axis=0).round(1))
    print(f"Held-out cost over premium: {book['cost'].sum() / book['premium'].sum():.3f}")
    error = abs(premium / held_out["true_premium"] - 1).mean()
    print(f"Mean error against the true premium: {error:.1%}")

    for name, model, rows in ("frequency", frequency, counts), ("severity", severity, sizes):
        title, shown = f"Claim {name}: held-out policies", {"Rating table": tables[name]}
        page = model.to_html(**rows(held_out), title=title, tables=shown)
        write(page, folder, f"motor_{name}.html")


if __name__ == "__main__":
    main(command_line(__doc__).folder)
