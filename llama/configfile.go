package llama

import (
	"cmp"
	"path/filepath"
	"slices"

	"gopkg.in/ini.v1"
)

const systemConfig = "/etc/llama.cpp/config.ini"

// configSettings returns what the server takes from its config files. A file
// that cannot be read is left for the server to complain about.
func (b Build) configSettings(env []string) []setting {
	if !b.Has(ConfigFiles) {
		return nil
	}
	paths := []string{systemConfig}
	if dir, _ := LookupEnv(env, "XDG_CONFIG_HOME"); dir != "" {
		paths = append(paths, filepath.Join(dir, "llama.cpp/config.ini"))
	} else if home, _ := LookupEnv(env, "HOME"); home != "" {
		paths = append(paths, filepath.Join(home, ".config/llama.cpp/config.ini"))
	}
	var settings []setting
	for _, path := range paths {
		data, err := readSmallFile(path)
		if err != nil {
			continue
		}
		file, err := ini.LoadSources(ini.LoadOptions{
			KeyValueDelimiters: "=", IgnoreContinuation: true, PreserveSurroundedQuote: true,
		}, data)
		if err != nil {
			continue
		}
		for _, section := range []string{"*", ini.DefaultSection, "default"} {
			settings = append(settings, b.sectionSettings(file.Section(section), path)...)
		}
	}
	return settings
}

// sectionSettings reads keys that are flags without their dashes, or variables.
// The server applies them in the order of their flags' names.
func (b Build) sectionSettings(section *ini.Section, path string) []setting {
	var fromPresets, settings []setting
	for _, key := range section.Keys() {
		name, value := key.Name(), key.Value()
		fromPresets = append(fromPresets, b.presetSettings("--"+name)...)
		o := cmp.Or(b.option("--"+name), b.option("-"+name), b.optionOfVariable(name), b.unknownOption("--"+name), b.unknownOption("-"+name))
		if o == nil {
			continue
		}
		if o.bare {
			twoWay := slices.ContainsFunc(b.entries(o), (*helpEntry).twoWay)
			value = formatBool(!twoWay || isTruthy(value) != negates("-"+name))
		}
		settings = append(settings, setting{option: o, value: value, origin: name + " in " + path})
	}
	slices.SortStableFunc(settings, func(x, y setting) int { return cmp.Compare(x.option.name(), y.option.name()) })
	return append(fromPresets, settings...)
}

func (b Build) optionOfVariable(name string) *option {
	for _, o := range slices.Concat(options, b.unknown) {
		if slices.ContainsFunc(b.entries(o), func(entry *helpEntry) bool {
			return entry.env == name || entry.twoWay() && entry.negatedEnv() == name
		}) {
			return o
		}
	}
	return nil
}
