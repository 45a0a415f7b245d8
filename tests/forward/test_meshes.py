import struct

import meshio
import numpy as np
import pytest

import forward

POINTS = np.array([[0, 0, 1], [2, 0, 2], [2, 1, 3], [0, 1, 4], [3, 0, 5]], float)
TRIANGLES = [[0, 1, 2], [0, 2, 3], [1, 4, 2]]


def edges_of(mesh, tag):
    return sorted(map(sorted, mesh.ends(mesh.edges.outer[mesh.boundary_at(tag)]).tolist()))


def check(mesh):
    np.testing.assert_array_equal(np.column_stack([mesh.points, mesh.bed]), POINTS)
    assert sorted(mesh.areas) == [0.5, 1, 1]


@pytest.mark.parametrize("suffix", ["vtu", "xdmf"])
def test_a_bed_and_zones_from_arrays_with_quadrilaterals_split(tmp_path, suffix):
    cells = [("quad", [[0, 1, 2, 3]]), ("triangle", [[1, 2, 4]])]
    data = {"point_data": {"Bed": POINTS[:, 2]}, "cell_data": {"zone": [[7], [8]]}}
    meshio.Mesh(POINTS * [1, 1, 0], cells, **data).write(path := tmp_path / f"mesh.{suffix}")
    check(mesh := forward.read_mesh(path))
    assert {name: mesh.areas[at].sum() for name, at in mesh.zones.items()} == {"7": 2, "8": 0.5}


def test_gmsh_names_its_zones_and_tags(tmp_path):
    numbers = [[1], [1, 1, 2]]
    meshio.Mesh(
        POINTS,
        [("line", [[0, 3]]), ("triangle", TRIANGLES)],
        cell_data={"gmsh:physical": numbers, "gmsh:geometrical": numbers},
        field_data={"inlet": [1, 1], "channel": [1, 2], "bank": [2, 2]},
    ).write(tmp_path / "mesh.msh", "gmsh22", binary=False)
    check(mesh := forward.read_mesh(tmp_path / "mesh.msh"))
    assert (edges_of(mesh, "inlet"), mesh.zones["bank"].tolist()) == ([[0, 3]], [2])


def test_a_2dm_file_with_gaps_in_its_numbers(tmp_path):
    nodes = "".join(f"ND {10 * (n + 1)} {x} {y} {z}\r\n" for n, (x, y, z) in enumerate(POINTS))
    cards = 'E4Q 1 10 20 30 40 1\nE3T 2 20 50 30 2 0.5\nNS 20 50\nNS -30 outlet\nMAT 1 "main bed"'
    (tmp_path / "mesh.2DM").write_text(f"MESH2D # made by a tool\n{nodes}{cards}")
    check(mesh := forward.read_mesh(tmp_path / "mesh.2DM"))
    assert (edges_of(mesh, "outlet"), sorted(mesh.zones)) == ([[1, 4], [2, 4]], ["2", "main bed"])


@pytest.mark.parametrize("real", [">f4", "<f8"])
def test_selafin_with_its_boundary_conditions(tmp_path, real):
    whole = [[2, 0], [1] + [0] * 8 + [1], [2020] * 6, [3, 5, 3, 1], np.add(TRIANGLES, 1), [0] * 5]
    whole = [np.array(each, f"{real[0]}i4").tobytes() for each in whole]
    reals = [np.array(each, real).tobytes() for each in (*POINTS.T[:2], [0], [9] * 5, POINTS[:, 2])]
    names = [name.ljust(16) + b"M".ljust(16) for name in (b"FROTTEMENT", b"FOND")]
    with (tmp_path / "geo.slf").open("wb") as file:
        for record in (b" " * 80, whole[0], *names, *whole[1:], *reals):
            file.write((size := struct.pack(f"{real[0]}i", len(record))) + record + size)
    kinds = {1: "4 5 5", 2: "2 2 2", 5: "5 4 4", 3: "5 4 4", 4: "4 5 5"}
    rows = (f"{kind} 0. 0. 0. 0. 2 0. 0. 0. {node} 1\n" for node, kind in kinds.items())
    (tmp_path / "geo.cli").write_text("".join(rows))
    check(mesh := forward.read_mesh(tmp_path / "geo.slf"))
    assert (edges_of(mesh, "inflow"), edges_of(mesh, "level")) == ([[0, 3]], [[2, 4]])
    assert edges_of(mesh, "open2") == [[0, 3]]


def test_a_dented_quadrilateral_is_cut_through_its_dent(tmp_path):
    meshio.Mesh([[0, 0, 0], [2, 1, 0], [4, 0, 0], [2, 3, 0]], [("quad", [[0, 1, 2, 3]])]).write(
        tmp_path / "dart.vtu"
    )
    assert forward.read_mesh(tmp_path / "dart.vtu").areas.sum() == 4


def test_the_bed_from_a_terrain_model_and_a_hole_in_it(tmp_path):
    meshio.Mesh(POINTS + np.array([500, 6e6, 0]), [("triangle", TRIANGLES)]).write(
        tmp_path / "m.vtu"
    )
    x, y = np.meshgrid(np.arange(-1.25, 4, 0.5), np.arange(2.25, -1.5, -0.5))

    def read(heights, left=498.5):
        header = f"ncols 11\nnrows 8\nxllcorner {left}\nyllcorner 5999998.5\ncellsize 0.5\n"
        np.savetxt(tmp_path / "t.asc", heights, header=f"{header}NODATA_value -1", comments="")
        return forward.read_mesh(tmp_path / "m.vtu", terrain=tmp_path / "t.asc")

    np.testing.assert_allclose(read(10 + x + 2 * y).bed, 10 + POINTS[:, 0] + 2 * POINTS[:, 1])
    with pytest.raises(ValueError, match=r"t\.asc: the bed has a hole at \(503, 6000000\)"):
        read(np.where(x > 2.5, -1, 10))
    with pytest.raises(ValueError, match=r"node at \(500, 6000000\) lies outside"):
        read(10 + x, left=0)


@pytest.mark.parametrize(
    ("triangles", "message"),
    [
        ([[0, 1, 2], [0, 1, 4]], r"triangle 1 at \(1.6+7, 0\) is degenerate"),
        ([[0, 1, 2], [2, 1, 0]], r"overlap at \(1, 0\)"),
        ([[1, 2, 5]], "counted from zero"),
    ],
)
def test_a_bad_triangle_is_named(triangles, message):
    with pytest.raises(ValueError, match=message):
        forward.ShallowWater(forward.Mesh(POINTS[:, :2], triangles), manning=0.03)


@pytest.mark.parametrize("name", ["m.msh", "m.vtu", "m.xdmf", "m.slf", "m.2dm", "m.dwg"])
def test_a_damaged_file_is_named(tmp_path, name):
    (tmp_path / name).write_text("not a mesh")
    with pytest.raises(ValueError, match=name):
        forward.read_mesh(tmp_path / name)


@pytest.mark.parametrize(
    ("file", "triangles", "tags"),
    [
        ("formats/gmsh/square.msh", 184, {"left", "right", "top"}),
        ("formats/selafin/geo_Fudaa_doublePrecision.geo", 16099, set()),
        ("formats/sms_2dm/hydraul_006.2dm", 215 + 2 * 1160, set()),
        ("formats/sms_2dm/SimpleChannel.2dm", 77, {"inflow_boundary", "outflow_boundary"}),
        ("malpasset/geo_malpasset-small.slf", 26000, set()),
        ("rhine_wesel/geo_wesel.slf", 17340, {"inflow", "level", "open1", "open2"}),
    ],
)
def test_other_programs_files(shared_data, file, triangles, tags):
    mesh = forward.read_mesh(shared_data / file)
    assert (len(mesh.triangles), set(mesh.tags)) == (triangles, tags)
    assert all(len(mesh.boundary_at(tag)) == len(mesh.tags[tag]) for tag in tags)
