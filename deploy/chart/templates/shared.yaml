{{- $wanted := dict "policies" .Values.shared.policies "analysis-templates" .Values.shared.analysisTemplates }}
{{- range $folder, $isWanted := $wanted }}
{{- if $isWanted }}
{{- $files := $.Files.Glob (printf "files/%s/*.yaml" $folder) }}
{{- if not $files }}
{{- fail (printf "files/%s is a symbolic link that this checkout lacks: clone with core.symlinks on, or use a released chart" $folder) }}
{{- end }}
{{- range $path, $_ := $files }}
---
{{ $.Files.Get $path }}
{{- end }}
{{- end }}
{{- end }}
