from ir_text import lines, shown, typed
from stencil_backends.compiler.desugar import fix_intervals, split_components


def test_a_run_time_bound_becomes_a_condition_and_makes_field_offsets_computed():
    before = typed("""
        PARALLEL[:]:
            t = b
        PARALLEL[n:-1]:
            out = a[0, 0, -1] + a[1, 0, 0] + t[0, 0, 1]
    """)
    assert shown(fix_intervals(before)) == lines("""
        PARALLEL[:]:
            t = b
        PARALLEL[:-1]:
            if K >= n:
                out = (a[0, 0, <0>-1] + a[1, 0, 0]) + t[0, 0, 1]
    """)


def test_two_run_time_bounds_make_one_condition():
    before = typed("""
        FORWARD[n:top]:
            out = a
    """)
    assert shown(fix_intervals(before)) == lines("""
        FORWARD[:]:
            if (K >= n) and (K < top):
                out = a
    """)


def test_a_bound_that_the_interval_writes_is_saved_first():
    before = typed("""
        FORWARD[1:top]:
            top = 0
    """)
    after = fix_intervals(before)
    assert shown(after) == lines("""
        FORWARD[:1]:
            #bound1 = top
        FORWARD[1:]:
            if K < #bound1:
                top = 0
    """)
    assert [(t.dtype, t.axes) for t in after.temporaries] == [("int64", "IJ")]


def test_fixed_intervals_are_left_alone():
    before = typed("""
        PARALLEL[1:-1]:
            out = a[0, 0, -1]
    """)
    assert fix_intervals(before) == before


def test_each_component_of_a_temporary_becomes_a_temporary():
    before = typed("""
        v: Field[IJK, (np.float64, (2,))]
        PARALLEL[:]:
            v[0, 0, 0][0] = a
            v[0, 0, 0][1] = b
            out = v[1, 0, 0][0] + v[0, 0, 0][1]
    """)
    after = split_components(before)
    assert shown(after) == lines("""
        v#(0,) = a
        v#(1,) = b
        out = v#(0,)[1, 0, 0] + v#(1,)
    """)
    assert [(t.shown, t.data_dims) for t in after.temporaries] == [("v", ()), ("v", ())]


def test_fields_and_temporaries_with_a_computed_index_keep_their_components():
    text = """
        v: Field[IJK, (np.float64, (2,))]
        PARALLEL[:]:
            v[0, 0, 0][0] = wind[0, 0, 0][1]
            out = v[0, 0, 0][n]
    """
    before = typed(text, wind="Field[IJK, (np.float64, (2,))]")
    assert split_components(before) == before
