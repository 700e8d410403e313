"""Runs every check, on every rank. One launch serves them all, since launches are slow."""

import agreement_checks
import field_checks
import stencil_checks

if __name__ == "__main__":
    for name, check in (vars(field_checks) | vars(stencil_checks) | vars(agreement_checks)).items():
        if name.startswith("check_"):
            check()
    if field_checks.WORLD.rank == 0:
        print(f"passed on {field_checks.WORLD.size}")
