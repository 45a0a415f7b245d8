import numpy as np
import pytest

import forward


def test_the_closed_form_solves_the_equation():
    x, t, h, nu = np.linspace(0.1, 1.4, 50), 2.0, 1e-4, 0.01

    def u(dx=0.0, dt=0.0):
        return forward.Burgers.exact(x + dx, t + dt, nu)

    rate, slope = (u(dt=h) - u(dt=-h)) / (2 * h), (u(h) - u(-h)) / (2 * h)
    np.testing.assert_allclose(rate + u() * slope, nu * (u(h) - 2 * u() + u(-h)) / h**2, atol=1e-5)
    assert np.isfinite(forward.Burgers.exact(x, t, 1e-6)).all()


@pytest.mark.parametrize("viscosity", [0.001, 0.01])
def test_converges_at_second_order_in_the_field_and_at_sensors(viscosity):
    errors = []
    for resolution in (2, 4, 8):
        model = forward.Burgers(resolution, sensors={"between": (0.4013, 2.3456)})
        run = forward.sweep(model, {"viscosity": viscosity})
        truth = model.exact(model.points, model.times[:, None], viscosity)
        errors.append(np.linalg.norm(run.fields["u"][0] - truth) / np.linalg.norm(truth))
        assert run.outputs["between"][0] == pytest.approx(
            model.exact(0.4013, 2.3456, viscosity), abs=5e-5 / resolution**2
        )
        assert run.fields["u"].min() > -1e-6
    np.testing.assert_allclose(np.log2(np.divide(errors[:-1], errors[1:])), 2, atol=0.12)
    assert errors[1] < 1e-3


def test_inflow_brings_its_flux_and_runs_do_not_affect_each_other():
    model = forward.Burgers(2, inflow=True)
    runs = forward.sweep(model, {"viscosity": [0.002, 0.01, 0.002], "inflow": [0.3, 1, 0.3]})
    np.testing.assert_array_equal(runs.fields["u"][0], runs.fields["u"][2])
    amounts = np.trapezoid(runs.fields["u"][0], model.points)
    assert (amounts[75] - amounts[50]) / (model.times[75] - model.times[50]) == pytest.approx(
        0.3**2 / 2, rel=1e-3
    )


def test_a_newton_failure_is_an_error_and_bad_sensors_are_named():
    with pytest.raises(forward.SolveFailed, match="Newton"):
        forward.Burgers(1, inflow=True).evaluate({"viscosity": 1e-6, "inflow": 1e4})
    with pytest.raises(ValueError, match="time of 'late' at 6 lies outside"):
        forward.Burgers(1, sensors={"late": (1, 6)})
