{{/* CEL: the maps `new` and `old` are equal but for `keys`. */}}
{{- define "confine.sameBut" -}}
{{ .new }}.all(k, k in {{ toJson .keys }} || (k in {{ .old }} && {{ .new }}[k] == {{ .old }}[k])) && {{ .old }}.all(k, k in {{ toJson .keys }} || k in {{ .new }})
{{- end }}

{{/* CEL: the object has changed nowhere but at these JSON pointers, and in what the API server keeps itself. */}}
{{- define "confine.only" -}}
{{- $allowed := dict }}
{{- range concat . (list "/metadata/managedFields" "/metadata/generation" "/metadata/resourceVersion") }}
  {{- $path := "" }}
  {{- range rest (splitList "/" .) }}
    {{- $key := . | replace "~1" "/" | replace "~0" "~" }}
    {{- $_ := set $allowed $path (append (get $allowed $path | default list) $key | uniq) }}
    {{- $path = printf "%s[?%s]" $path (toJson $key) }}
  {{- end }}
{{- end }}
{{- $parts := list }}
{{- range $path, $keys := $allowed }}
  {{- $suffix := ternary "" (printf "%s.orValue({})" $path) (eq $path "") }}
  {{- $parts = append $parts (include "confine.sameBut" (dict "new" (print "variables.new" $suffix) "old" (print "variables.old" $suffix) "keys" $keys)) }}
{{- end }}
{{- join "\n&& " $parts }}
{{- end }}

{{/* CEL: the keys of the map at this path (a list) that the request itself changes. The API server notes who wrote each
     field before it calls mutating webhooks, so a key that has changed and has no manager came from one of those. A
     removal leaves no such trace, nor does a request that clears the notes: those count as the request's own. */}}
{{- define "confine.ownKeys" -}}
{{- $map := "" }}
{{- $managed := "" }}
{{- range . }}
  {{- $map = printf "%s.?%s" $map . }}
  {{- $managed = printf "%s[?'f:%s']" $managed . }}
{{- end -}}
[variables.old{{ $map }}.orValue({})].map(was, [variables.new{{ $map }}.orValue({})].map(now,
  was.filter(k, !(k in now)) + now.filter(k, !(k in was && was[k] == now[k]) && (size(variables.managers) == 0
    || variables.managers.exists(m, m.?fieldsV1{{ $managed }}[?('f:' + k)].hasValue()))))[0])[0]
{{- end }}

{{/* A policy for one account, and its binding. Takes name; the caller goes on with the spec. */}}
{{- define "confine.policy" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {name: {{ .name }}}
spec: {policyName: {{ .name }}, validationActions: [Deny]}
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {name: {{ .name }}}
spec:
  failurePolicy: Fail
  matchConditions:
    - name: own-account
      expression: request.userInfo.username == 'system:serviceaccount:gpu-bailiff:{{ .name }}'
  variables:
    - {name: new, expression: dyn(object)}
    - {name: old, expression: dyn(oldObject)}
    - {name: resource, expression: "request.resource.group + '/' + request.resource.resource"}
{{- end }}
