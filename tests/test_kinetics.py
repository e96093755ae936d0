import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.integrate import solve_ivp

from cellgym.velocity.kinetics import Propagator

rates, levels = st.floats(0.02, 5), st.floats(0, 10)
gaps = st.sampled_from([0, 1e-12, -1e-7, 1e-4, 4e-3, -9e-3, 0.5, 3])


def solved(elapsed, beta, gamma, u, s, a):
    return torch.stack(Propagator.over(elapsed, beta, gamma)(u, s, a))


@given(st.floats(0.01, 20), rates, gaps, levels, levels, levels)
def test_the_solution_matches_an_ode_solver(elapsed, beta, gap, u, s, a):
    gamma = beta + gap

    def change(_, x):
        return [a - beta * x[0], beta * x[0] - gamma * x[1]]

    expected = solve_ivp(change, (0, elapsed), [u, s], rtol=1e-11, atol=1e-12).y[:, -1]
    arguments = torch.tensor([elapsed, beta, gamma, u, s, a], dtype=torch.float64)
    np.testing.assert_allclose(solved(*arguments), expected, rtol=1e-7, atol=1e-8)
    np.testing.assert_allclose(solved(*arguments.float()), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("gamma", [0.7, 0.7 + 1e-9, 0.7001, 0.69, 2.0])
@pytest.mark.parametrize("elapsed", [0.0, 1.3, 200.0])
def test_gradients_are_finite_and_right(gamma, elapsed):
    arguments = torch.tensor([elapsed, 0.7, gamma, 2, 3, 1], dtype=torch.float64).requires_grad_()
    assert torch.autograd.gradcheck(lambda x: solved(*x), arguments)
    single = arguments.detach().float().requires_grad_()
    solved(*single).sum().backward()
    solved(*arguments).sum().backward()
    np.testing.assert_allclose(single.grad, arguments.grad, rtol=1e-3, atol=1e-4)
