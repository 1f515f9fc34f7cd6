{{- if .Values.shared.policies }}
{{ .Files.Get "files/policies.yaml" }}
{{- end }}
{{- if .Values.shared.analysisTemplates }}
{{ .Files.Get "files/analysis-templates.yaml" }}
{{- end }}
