apiVersion: haldane.dev/v1
kind: AnalysisTest
metadata: {name: conversion}
spec:
  template: conversion
  file: ../conversion.yaml
  cases:
    - name: passes a little below stable
      readings:
        - times: 4
          canary: {conversion: {value: 25%, total: 1000}}
          stable: {conversion: {value: 30%, total: 1000}}
      expect: Passed
    - name: fails far below stable
      readings:
        - times: 3
          canary: {conversion: {value: 20%, total: 1000}}
          stable: {conversion: {value: 30%, total: 1000}}
      expect: Failed
    - name: waits while stable has few attempts
      readings:
        - times: 9
          canary: {conversion: {value: 20%, total: 1000}}
          stable: {conversion: {value: 30%, total: 40}}
      expect: Undecided
      verdicts: {conversion: Pending}
