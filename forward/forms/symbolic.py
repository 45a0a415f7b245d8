"""What is done to a form before it is compiled."""

from typing import Any

import numpy as np

from forward.forms.fenics import ufl


def derivative(form: Any, function: Any) -> Any:
    """With the rules applied, so that what it depends on can be read off."""
    return ufl.algorithms.expand_derivatives(ufl.derivative(form, function))


def one_sided(form: Any) -> Any:
    """On an inner facet, a continuous function needs no side, but a variation of it does."""
    from ufl.algorithms.apply_restrictions import apply_restrictions

    return ufl.Form([
        apply_restrictions(each, {each.ufl_domain(): "+"})
        if each.integral_type() == "interior_facet"
        else each
        for each in ufl.algorithms.expand_derivatives(form).integrals()
    ])  # fmt: skip


def holds(form: Any, carrier: Any) -> bool:
    """Whether this very function or constant stands in a form or an expression."""
    return any(each is carrier for each in ufl.algorithms.extract_type(form, type(carrier)))


def with_fixed_quadrature(form: Any) -> Any:
    """At the degree that the form compiler would choose, which it would raise for a derivative."""
    analysed = ufl.algorithms.compute_form_data(
        form,
        do_apply_function_pullbacks=True,
        do_apply_integral_scaling=True,
        do_append_everywhere_integrals=False,
    )
    degrees: dict[str, int] = {}
    for integral in (each for group in analysed.integral_data for each in group.integrals):
        kind, degree = integral.integral_type(), integral.metadata()["estimated_polynomial_degree"]
        degrees[kind] = max(degrees.get(kind, 0), int(np.max(degree)))
    return ufl.Form([
        each.reconstruct(
            metadata={"quadrature_degree": degrees[each.integral_type()]} | each.metadata()
        )
        for each in form.integrals()
    ])  # fmt: skip
