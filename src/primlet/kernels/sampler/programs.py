"""What a team does with its row, from the first sweep to the result."""

from math import nan

from primlet.core.ops import Value
from primlet.kernels.formulas.sampling import NO_TOKEN, RandomStream, Settings
from primlet.kernels.program import Sampler
from primlet.kernels.sampler.candidates import Weights, after_top_k, first_at_peak, survey
from primlet.kernels.sampler.race import draw
from primlet.kernels.sampler.search import threshold, totals
from primlet.kernels.sampler.team import Team, Tokens


def run(team: Team, program: Sampler) -> None:
    settings = Settings.of_row(team.math, program.options, team.call, team.row_site, team.arrays)
    (_sample if program.reduces else _probabilities)(team, settings)


def _sample(team: Team, settings: Settings) -> None:
    math, found = team.math, survey(team, settings)
    weights, token = Weights(team, settings, found.peak), math.variable(NO_TOKEN)
    stream = RandomStream.of_row(team.call, team.row_site, team.arrays)

    def draw_among(tokens: Tokens) -> None:
        token.value = draw(team, settings, stream, tokens, weights)

    with math.when(found.is_greedy):
        token.value = first_at_peak(team, found.peak)
    with math.when(found.is_random):
        after_top_k(team, settings.top_k, weights, draw_among)
    team.write_token(token.value)


def _probabilities(team: Team, settings: Settings) -> None:
    math, found, top_p = team.math, survey(team, settings), settings.top_p
    weights, mass, greedy_token = Weights(team, settings, found.peak), math.variable(nan), math.variable(NO_TOKEN)

    def weigh(tokens: Tokens) -> None:
        if top_p is not None:
            with math.when(top_p < 1.0):
                goal = top_p * totals(team, tokens, weights.above_floor)[0]
                weights.floor.value = threshold(team, tokens, weights.unfiltered, goal, weights.floor.value, found.peak)
        (mass.value,) = totals(team, tokens, weights.after_min_p)

    with math.when(found.is_greedy):
        greedy_token.value = first_at_peak(team, found.peak)
    with math.when(found.is_random):
        after_top_k(team, settings.top_k, weights, weigh)
    share = 1.0 / mass.value

    def probability(logit: Value, token: Value) -> Value:
        is_chosen = math.convert(token, math.real) == greedy_token.value
        return math.where(found.is_greedy, math.where(is_chosen, 1.0, 0.0), weights.after_min_p(logit) * share)

    team.write_row(probability)
