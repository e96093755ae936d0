"""Starting values from regressions, which leave gradient descent little to do."""

import torch
from torch import Tensor

from cellgym.data.neighbours import group_means, k_means
from cellgym.velocity.kinetics import Propagator
from cellgym.velocity.networks import FASTEST, HORIZON, SLOWEST, STEP, Network
from cellgym.velocity.observed import Observed
from cellgym.velocity.relatives import Relatives

MOST_PROTOTYPES = 160
CELLS_PER_PROTOTYPE = 12
SHARPENINGS = 10
FLOOR = 1e-4  # of a level, in standard deviations
LEAST_NOISE = 0.05


@torch.no_grad()
def new_network(observed: Observed, n_states: int, variational: bool, seed: int) -> Network:
    """Return a network whose state is the leading components, and whose time is the prior's."""
    features, time = observed.features, observed.prior_time
    n_states = min(n_states, features.shape[1])
    state = features[observed.training, :n_states].cpu().numpy()
    count = min(MOST_PROTOTYPES, max(4, len(state) // CELLS_PER_PROTOTYPE))
    centres = torch.as_tensor(group_means(k_means(state, count)) @ state)
    shape = features.shape[1], n_states, len(centres), observed.moments.shape[2], len(state)
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        network = Network(*shape, variational)
        torch.nn.init.normal_(network.encoder.hidden.weight, std=8.0)
        torch.nn.init.normal_(network.encoder.hidden.bias)
    spacing = (
        torch.cdist(torch.as_tensor(state), centres).min(dim=1).values.median().clamp(min=1e-2)
    )
    network.prototypes.centres.copy_(centres)
    network.prototypes.softness.fill_(spacing**2)
    network.to(features.device).gene_scale.copy_(observed.gene_scale)

    encoder = network.encoder
    basis = encoder.basis(features).double()
    centre = basis.mean(dim=0)
    basis -= centre
    ridge = 1e-4 * len(basis) * torch.eye(basis.shape[1], device=basis.device)
    weights = torch.linalg.solve(basis.T @ basis + ridge, basis.T @ (time - time.mean()).double())
    encoder.head.weight.zero_()
    encoder.head.bias.zero_()
    encoder.head.weight[0], encoder.head.bias[0] = weights, time.mean() - centre @ weights
    encoder.head.weight[1 : 1 + n_states, :n_states] = HORIZON * torch.eye(n_states)
    encoder.log_std.fill_((spacing / n_states**0.5 / 3).log())
    encoder.log_std[0] = (observed.prior_time_std.mean() / 2).log()
    return network


@torch.no_grad()
def start_kinetics(network: Network, observed: Observed) -> Tensor:
    """Fit levels, rates and transcription to the encoder's present times and states.

    Returns each prototype's time.
    """
    time, _, state, _ = network.encoder(observed.features[observed.training])
    network.known_time.copy_(time)
    network.known_state.copy_(state)
    mixture = network.prototypes(state)
    earlier, _ = Relatives.of(network, time, state).mixtures(network, mixture, time, mixture)
    moments = observed.moments[:, observed.training]
    pool = (mixture / mixture.sum(dim=0).clamp(min=1e-12)).T

    # Multiplicative least squares: levels stay positive, and small ones stay small.
    overlap, pooled = pool @ mixture, (pool @ moments).clamp(min=FLOOR)
    levels = pooled.clone()
    for _ in range(SHARPENINGS):
        levels *= pooled / (overlap @ levels).clamp(min=FLOOR / 10)
    residual = (mixture @ levels - moments).square().mean(dim=1).sqrt()
    network.noise.copy_(residual.clamp(min=LEAST_NOISE))

    u, s = levels
    drift = pool @ (mixture - earlier) / STEP
    slope = drift @ s
    beta, gamma = _rate_constants(overlap @ u, overlap @ s, slope, mixture.mean(dim=0))
    # Unspliced counts are the noisier, so u starts where the kinetics of s say that it must be.
    u = ((slope + gamma * s) / beta).clamp(min=FLOOR)
    step = Propagator.over(STEP, beta, gamma)
    transcription = ((u - step.u_from_u * (u - STEP * drift @ u)) / step.u_from_a).clamp(min=FLOOR)
    alpha = 1.5 * transcription.max(dim=0).values
    network.rates.log_mean.copy_(torch.stack([alpha, beta, gamma]).log())
    network.activity.copy_((transcription / alpha).logit())
    network.log_levels.copy_(torch.stack([u, s.clamp(min=FLOOR)]).log())
    return pool @ time


@torch.no_grad()
def start_modes(network: Network, observed: Observed, prototype_time: Tensor) -> None:
    """Find when each gene would best be repressed, and whether induction fits it better."""
    levels, rates = network.log_levels.exp(), network.rates()
    time, nothing = prototype_time[:, None], torch.zeros_like(rates[0])
    least = torch.full_like(nothing, torch.inf)
    network.onset[0] = -1.0
    for onset in torch.linspace(0, HORIZON, 9).tolist():
        before = prototype_time <= max(onset, float(prototype_time.quantile(0.05)))
        start = levels[:, before].mean(dim=1)
        decay = Propagator.over((time - onset).relu(), rates[1], rates[2])
        error = (torch.stack(decay(start[0], start[1], nothing)) - levels).square().sum((0, 1))
        better, least = error < least, torch.minimum(error, least)
        network.onset[1, better] = onset
        network.log_repressed_from[:, better] = start[:, better].log()

    rows = observed.training[:512]
    cell_time, _, state, _ = network.encoder(observed.features[rows])
    modes = network.both_modes(cell_time, network.prototypes(state), rates)
    errors = [(torch.stack(mode) - observed.moments[:, rows]).square().mean(1) for mode in modes]
    induced, repressed = errors
    induction = (3 * (repressed.sum(0) / induced.sum(0)).log()).clamp(-4, 4)
    network.induction_logit.copy_(induction)
    variance = torch.lerp(repressed, induced, induction.sigmoid())
    network.noise.copy_(variance.sqrt().clamp(min=LEAST_NOISE))


def _rate_constants(u: Tensor, s: Tensor, slope: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
    """Regress u on s and ds/dt, since u = (γ/β)·s + (1/β)·ds/dt."""
    ss, sv, vv, us, uv = (
        weights @ (a * b) for a, b in ((s, s), (s, slope), (slope, slope), (u, s), (u, slope))
    )
    delay = (uv * ss - us * sv) / (ss * vv - sv**2).clamp(min=1e-12)
    ratio = (us / ss).clamp(0.05, 20)  # near γ/β, and both must stay within bounds
    delay = delay.clamp(min=ratio.clamp(min=1) / FASTEST).clamp(max=10)
    beta = 1 / delay
    gamma = beta * (us - delay * sv) / ss
    return beta.clamp(1.01 * SLOWEST, 0.99 * FASTEST), gamma.clamp(1.01 * SLOWEST, 0.99 * FASTEST)
