def test_importing_loads_no_heavy_library(run_script):
    loaded = run_script("import sys, forward, surrogates, inverse; print(*sys.modules)").split()
    heavy = {"dolfinx", "petsc4py", "tensorflow", "jax", "scipy", "sklearn", "xarray", "matplotlib"}
    assert not heavy & set(loaded)


def test_without_dolfinx_inference_works_and_the_fin_says_how_to_get_it(run_script):
    printed = run_script("""
import sys
sys.modules.update(dict.fromkeys(["dolfinx", "petsc4py", "ufl", "basix", "mpi4py"]))
import forward, inverse
model = forward.from_tensor_function(lambda x: [2 * x], ["x"], ["y"])
prior, data = inverse.Prior({"x": inverse.Normal(0, 1)}), inverse.Observations({"y": 1}, noise=1)
print(inverse.sample(inverse.Problem(model, prior, data), seed=0).attrs["verdict"])
try:
    forward.ThermalFin()
except ImportError as error:
    print(error)
""")
    assert printed.startswith("exact")
    assert "conda install -c conda-forge fenics-dolfinx" in printed
