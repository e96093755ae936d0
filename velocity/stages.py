"""The two stages of training: what each one learns, and its loss (the negative ELBO)."""

import torch
from torch import Tensor, nn

from cellgym.velocity.kinetics import Propagator
from cellgym.velocity.networks import HORIZON, STEP, Network, gaussian_divergence
from cellgym.velocity.observed import Observed
from cellgym.velocity.relatives import Relatives
from cellgym.velocity.settings import Settings

INDEPENDENT_GENES = 30  # moments err together, so all genes count as no more than this many
STATE_PRIOR_STD = HORIZON / 4
MODE_WEIGHT, MODE_CONCENTRATION = 0.01, 49.5
CONSISTENCY = 2.0


class NetworkStage:
    def __init__(self, network: Network, observed: Observed, settings: Settings) -> None:
        self.network, self.observed, self.settings = network, observed, settings
        self.training, self.held_out = observed.training, observed.held_out

    def _rate_terms(self) -> dict[str, Tensor]:
        if not self.settings.full_vb:
            return {}
        weight = self.settings.rate_prior_weight / len(self.observed.training)
        return {"rate_divergence": weight * self.network.rates.divergence()}


class TimeStage(NetworkStage):
    """Learns times and states, with each gene a mixture of induction and repression."""

    name = "time"

    def parameters(self) -> list[tuple[list[nn.Parameter], float]]:
        net = self.network
        genes = [net.activity, net.onset, net.log_repressed_from, net.induction_logit]
        return [
            ([*net.encoder.hidden.parameters(), *net.encoder.head.parameters()], 0.005),
            ([net.encoder.log_std, *genes, *net.rates.parameters()], 1.0),
        ]

    def terms(self, rows: Tensor, generator: torch.Generator | None) -> dict[str, Tensor]:
        net, observed = self.network, self.observed
        posterior = net.encoder(observed.features[rows])
        time, state = posterior.draw(generator)
        modes = net.both_modes(time, net.prototypes(state), net.rates(generator))
        misfits = torch.stack([observed.misfit(rows, mode, net.noise) for mode in modes])
        log_shares = nn.functional.logsigmoid(
            torch.stack([net.induction_logit, -net.induction_logit])
        )
        shares = log_shares.exp()
        # The collapsed Dirichlet prior on the modes, without its constants.
        balance = (shares * log_shares).sum() - (MODE_CONCENTRATION + shares.sum(1)).lgamma().sum()

        prior = observed.prior_time[rows], observed.prior_time_std[rows]
        in_time = gaussian_divergence(posterior.time, posterior.time_std, *prior)
        in_state = gaussian_divergence(posterior.state, posterior.state_std, 0.0, STATE_PRIOR_STD)
        tempering = min(1.0, INDEPENDENT_GENES / shares.shape[1]) if observed.counts is None else 1
        return {
            "misfit": tempering * (shares * misfits).sum(),
            "mode_divergence": tempering * MODE_WEIGHT * balance,
            "time_divergence": in_time.mean(),
            "state_divergence": in_state.sum(dim=1).mean(),
        } | {name: tempering * term for name, term in self._rate_terms().items()}


class VelocityStage(NetworkStage):
    """With the encoder frozen, learns to carry each cell's predecessors forward to it."""

    name = "velocity"

    @torch.no_grad()
    def __init__(self, network: Network, observed: Observed, settings: Settings) -> None:
        super().__init__(network, observed, settings)
        time, _, state, _ = network.encoder(observed.features)
        mixture = network.prototypes(state)
        relatives = Relatives.of(network, time, state)
        earlier, later = relatives.mixtures(network, mixture[observed.training], time, mixture)
        self.mixtures = torch.stack([mixture, earlier, later][: 3 if settings.continuity else 2])

    def parameters(self) -> list[tuple[list[nn.Parameter], float]]:
        net = self.network
        return [([net.activity, net.log_levels], 1.0), ([*net.rates.parameters()], 0.5)]

    def terms(self, rows: Tensor, generator: torch.Generator | None) -> dict[str, Tensor]:
        net, mixtures = self.network, self.mixtures[:, rows]
        rates, levels = net.rates(generator), net.log_levels.exp().unbind()
        own, earlier, *later = ([mixture @ level for level in levels] for mixture in mixtures)
        transcription, u, s, _ = net.predict(mixtures[0], earlier, rates)
        # The paper's rounds seek levels that equal the predictions. Here that is a penalty.
        terms = {
            "misfit": self.observed.misfit(rows, (u, s), net.noise).sum(),
            "inconsistency": CONSISTENCY * self._apart((u, s), own),
        }
        if later:
            onwards = Propagator.over(STEP, rates[1], rates[2])(u, s, transcription)
            terms["discontinuity"] = self.settings.continuity * self._apart(onwards, later[0])
        return terms | self._rate_terms()

    def _apart(self, first: tuple[Tensor, Tensor], second: list[Tensor]) -> Tensor:
        squares = torch.stack(
            [(a - b).square().mean(0) for a, b in zip(first, second, strict=True)]
        )
        return (squares / (2 * self.network.noise**2)).sum()
