"""Builders and harnesses. docs/design/development.md says which to use for what."""

import pytest

pytest.register_assert_rewrite("tests.support.invariants", "tests.support.state_machine")
