from ir_text import lines, shown, typed
from stencil_backends.compiler.flatten import flatten


def flat_text(text):
    return shown(flatten(typed(text))[0])


def test_a_mask_is_kept_only_where_the_old_value_is_live():
    assert flat_text("""
        if a > 0:
            t = a * a
            out = t
        else:
            out = 0
    """) == lines("""
        #mask1 = a > 0.0
        t = a * a
        out = t
        out = 0.0  where not #mask1
    """)


def test_straight_code_is_left_alone():
    assert flat_text("t = a\nout = t") == "t = a\nout = t"


def test_the_first_branch_keeps_a_value_that_the_second_reads():
    assert flat_text("""
        t = b
        if a > 0:
            t = a
        else:
            out = t
    """) == lines("""
        t = b
        #mask1 = a > 0.0
        t = a  where #mask1
        out = t  where not #mask1
    """)


def test_a_temporary_keeps_its_mask_if_a_neighbour_reads_it():
    assert flat_text("""
        t = b
        if a > 0:
            t = a
            out = t[1, 0, 0]
    """) == lines("""
        t = b
        #mask1 = a > 0.0
        t = a  where #mask1
        out = t[1, 0, 0]  where #mask1
    """)


def test_a_condition_on_scalars_is_its_own_mask():
    assert flat_text("if x > 0: out = a") == "out = a  where x > 0.0"


def test_a_nested_branch_has_a_mask_that_includes_the_outer_one():
    assert flat_text("""
        if a > 0:
            if b > 0:
                out = a
    """) == lines("""
        #mask1 = a > 0.0
        #mask2 = b > 0.0
        #mask3 = #mask1 and #mask2
        out = a  where #mask3
    """)


def test_a_costly_branch_may_be_skipped_and_calls_the_library_only_where_it_is_taken():
    assert flat_text("""
        if a > 0:
            t = gamma(a)
            out = t
    """) == lines("""
        #mask1 = a > 0.0
        t = gamma(a) if #mask1 else 0  when #mask1
        out = t  where #mask1  when #mask1
    """)


def test_a_loop_runs_under_a_mask_that_its_body_updates():
    assert flat_text("""
        while out < a:
            step = b
            out = out + step
    """) == lines("""
        #mask1 = out < a
        while #mask1:
            step = b
            out = out + step  where #mask1
            #mask1 = #mask1 and (out < a)
    """)


def test_a_region_goes_to_its_ops_which_leave_other_points_as_they_were():
    after, _ = flatten(
        typed("""
            t = a
            with horizontal(region[I[0], :]):
                t = b
            out = t
        """)
    )
    assert shown(after) == lines("""
        t = a
        t = b  in region[I[0]:I[0]+1, :]
        out = t
    """)
    assert [op.fresh for op in after.sections[0].steps] == [True, False, True]


def test_a_temporary_is_shared_if_another_section_or_level_reads_it():
    after, shared = flatten(
        typed("""
            FORWARD[:]:
                below = a
                if x > 0:
                    local = below[0, 0, -1]
                    later = local
            PARALLEL[:]:
                out = later
        """)
    )
    assert shared - after.field_names == {"below", "later"}
    assert shown(after) == lines("""
        FORWARD[:]:
            below = a
            local = below[0, 0, -1]
            later = local  where x > 0.0
        PARALLEL[:]:
            out = later
    """)
