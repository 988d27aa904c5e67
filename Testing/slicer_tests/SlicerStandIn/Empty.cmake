# Nothing of this step matters to the tests.
