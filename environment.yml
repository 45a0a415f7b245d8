name: retrodict
channels:
  - conda-forge
  - nodefaults
dependencies:
  - python=3.12
  - fenics-dolfinx=0.11
  - petsc4py
  - mpich
  - libblas=*=*openblas
  - pip
