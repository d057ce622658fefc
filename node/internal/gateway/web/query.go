package web

import (
	"encoding"
	"errors"
	"maps"
	"math"
	"net/url"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/postroad-mq/postroad/internal/fault"
	"github.com/postroad-mq/postroad/internal/message"
	"github.com/postroad-mq/postroad/internal/names"
)

// parameters returns the fields of a struct by their JSON names.
func parameters(t reflect.Type) map[string][]int {
	fields := map[string][]int{}
	if t.Kind() != reflect.Struct {
		return fields
	}
	for _, f := range reflect.VisibleFields(t) {
		if name, _, _ := strings.Cut(f.Tag.Get("json"), ","); name != "" && name != "-" {
			fields[name] = f.Index
		}
	}
	return fields
}

// bindQuery sets the fields of into that a query string names.
func bindQuery(query string, into reflect.Value) error {
	if query == "" {
		return nil
	}
	values, err := url.ParseQuery(query)
	if err != nil {
		return fault.New(fault.Invalid, "the query cannot be read: %v", err).WithRemedy("percent-encode its values")
	}
	fields := parameters(into.Type())
	for _, name := range slices.Sorted(maps.Keys(values)) {
		if fields[name] == nil {
			known := slices.Sorted(maps.Keys(fields))
			return fault.New(fault.Invalid, "there is no parameter %q among [%s]%s",
				name, strings.Join(known, ", "), names.Suggest(name, known))
		}
		field := into.FieldByIndex(fields[name])
		if len(values[name]) > 1 && field.Kind() != reflect.Slice {
			return fault.New(fault.Invalid, "the parameter %s is given %d times", name, len(values[name])).
				WithRemedy("give it once")
		}
		for _, text := range values[name] {
			if err := setValue(field, text); err != nil {
				return fault.New(fault.Invalid, "the parameter %s is %q: %v", name, text, err)
			}
		}
	}
	return nil
}

func setValue(v reflect.Value, text string) error {
	if !utf8.ValidString(text) {
		return errors.New("it must be UTF-8")
	}
	if at, ok := v.Addr().Interface().(*time.Time); ok {
		if at.UnmarshalText([]byte(text)) != nil {
			return errors.New("it must be a time such as 2026-12-25T08:30:00Z, with any + written as %2B")
		}
		return nil
	}
	if own, ok := v.Addr().Interface().(encoding.TextUnmarshaler); ok {
		return own.UnmarshalText([]byte(text))
	}
	switch kind := v.Kind(); {
	case kind == reflect.String:
		v.SetString(text)
	case kind == reflect.Pointer:
		v.Set(reflect.New(v.Type().Elem()))
		return setValue(v.Elem(), text)
	case kind == reflect.Slice:
		v.Set(reflect.Append(v, reflect.Zero(v.Type().Elem())))
		return setValue(v.Index(v.Len()-1), text)
	case kind == reflect.Bool:
		on, err := strconv.ParseBool(text)
		if err != nil && text != "" {
			return errors.New("it must be true or false")
		}
		v.SetBool(on || text == "")
	case v.CanInt():
		n, err := strconv.ParseInt(text, 10, v.Type().Bits())
		if err != nil {
			return errors.New("it must be a whole number")
		}
		v.SetInt(n)
	case v.CanFloat():
		n, err := strconv.ParseFloat(text, v.Type().Bits())
		if err != nil || math.IsNaN(n) || math.IsInf(n, 0) {
			return errors.New("it must be a number")
		}
		v.SetFloat(n)
	default:
		return errors.New("it cannot be given in a query; POST the arguments as JSON")
	}
	return nil
}

// A duration is written as in the network file: 500ms, 30s, 2d.
type duration time.Duration

func (d *duration) UnmarshalText(text []byte) error {
	parsed, err := names.ParseDuration(string(text))
	*d = duration(parsed)
	return err
}

// A start says where a new subscription begins.
type start message.Start

func (s *start) UnmarshalText(text []byte) error {
	words := map[string]message.From{"new": message.FromNew, "retained": message.FromRetained, "first": message.FromFirst}
	if from, ok := words[string(text)]; ok {
		*s = start{From: from}
	} else if at, err := time.Parse(time.RFC3339, string(text)); err == nil {
		*s = start{From: message.FromTime, Ago: min(max(time.Since(at), 0), message.MaxDuration)}
	} else if ago, err := names.ParseDuration(string(text)); err == nil {
		*s = start{From: message.FromTime, Ago: min(ago, message.MaxDuration)}
	} else {
		return errors.New("it must be new, retained, first, a time such as 2026-12-25T08:30:00Z, or 2h for that long ago")
	}
	return nil
}
