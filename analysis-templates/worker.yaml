# A worker that takes jobs from a queue, and counts each one that it finishes.
# It fails a canary that finishes no work while stable does. While neither does, there is no evidence.
apiVersion: haldane.dev/v1
kind: ClusterAnalysisTemplate
metadata:
  name: worker
spec:
  args:
    - {name: counter, default: jobs_processed_total, description: "The counter of finished jobs, failed ones among them."}
    - {name: resultLabel, default: result, description: The counter's label for how a job ended.}
    - {name: failures, default: "fail.*|error", description: A regular expression for the results that count as failures.}
    - {name: minSuccess, default: "99%", description: The lowest share of jobs that must succeed.}
    - {name: maxDrop, default: "80%", description: How far below one of stable's pods a canary pod's work may be.}
    - {name: minJobs, default: "20", description: How many jobs each side must have been due for a comparison.}
  metrics:
    - name: success-rate
      prometheus:
        counter: '{{ args.counter }}{namespace="{{ namespace }}",pod=~"{{ pods }}"}'
        errors: '{{ args.resultLabel }}=~"{{ args.failures }}"'
      min: "{{ args.minSuccess }}"
      # A queue shares nothing out evenly, and jobs-per-pod has its own allowance for that.
      minShare: 0
    - name: jobs-per-pod
      prometheus:
        # A side that has finished nothing may have no such series, and has done no work.
        query: >-
          (sum(increase({{ args.counter }}{namespace="{{ namespace }}",pod=~"{{ pods }}"}[{{ window }}]))
          or (vector(0) unless on () last_over_time({{ args.counter }}{namespace="{{ namespace }}",pod=~"{{ pods }}"}[{{ window }}])))
          / count(count by (pod) (last_over_time(up{namespace="{{ namespace }}",pod=~"{{ pods }}"}[{{ window }}])))
        # The jobs that this side's pods were due, by the average of both sides, so that the window grows until none is past chance.
        total: >-
          avg(sum by (pod) (increase({{ args.counter }}{namespace="{{ namespace }}",pod=~"{{ target }}(-v[0-9]+)?-[a-z0-9]+-[a-z0-9]{5}"}[{{ window }}])))
          * count(count by (pod) (last_over_time(up{namespace="{{ namespace }}",pod=~"{{ pods }}"}[{{ window }}])))
      min: 0
      versusStable: "{{ args.maxDrop }}"
      minCount: "{{ args.minJobs }}"
      minShare: 0
