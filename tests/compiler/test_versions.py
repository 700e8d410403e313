from ir_text import lines, shown, typed
from stencil_backends.compiler.flatten import flatten
from stencil_backends.compiler.versions import rename_versions


def renamed(text):
    return rename_versions(*flatten(typed(text)))


def test_each_value_has_its_own_name_and_a_mask_becomes_a_select():
    after = renamed("""
        t = a
        if b > 0:
            t = 2
        out = t[1, 0, 0]
    """)
    assert shown(after) == lines("""
        t#1 = a
        #mask1 = b > 0.0
        t#2 = 2.0 if #mask1 else t#1
        out = t#2[1, 0, 0]
    """)
    assert after.variables[after.sections[0].steps[2].target.name].shown == "t"


def test_the_last_value_keeps_the_name_that_another_section_reads():
    after = renamed("""
        PARALLEL[:]:
            t = a
            t = t * b
        PARALLEL[1:]:
            out = t
    """)
    assert shown(after) == lines("""
        PARALLEL[:]:
            t#1 = a
            t = t#1 * b
        PARALLEL[1:]:
            out = t
    """)


def test_another_level_is_read_under_the_old_name():
    after = renamed("""
        FORWARD[:]:
            t = a
            t = t + t[0, 0, -1]
    """)
    assert shown(after) == lines("""
        FORWARD[:]:
            t#1 = a
            t = t#1 + t[0, 0, -1]
    """)


def test_regions_and_loops_change_the_present_value_in_place():
    after = renamed("""
        t = a
        with horizontal(region[I[0], :]):
            t = b
        while t < b:
            t = t + x
        out = t
    """)
    assert shown(after) == lines("""
        t#1 = a
        t#1 = b  in region[I[0]:I[0]+1, :]
        #mask1 = t#1 < b
        while #mask1:
            t#1 = t#1 + x  where #mask1
            #mask1 = #mask1 and (t#1 < b)
        out = t#1
    """)


def test_a_branch_that_may_be_skipped_changes_the_present_value_in_place():
    after = renamed("""
        t = a
        if x > 0:
            t = exp(b)
        out = t
    """)
    assert shown(after) == lines("""
        t#1 = a
        t#1 = exp(b)  where x > 0.0  when x > 0.0
        out = t#1
    """)


def test_fields_and_temporaries_that_are_indexed_by_level_keep_their_names():
    before, shared = flatten(
        typed("""
            FORWARD[:]:
                t = a
                out = t[0, 0, n]
                t = b
                u = a
                u[0, 0, 1] = b
                u = b
                out = out + t
        """)
    )
    assert rename_versions(before, shared) == before
