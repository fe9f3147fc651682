unit_tests += {'verify-verdicts': {'sources': files('verdicts.c'), 'dependencies': [verify]}}
