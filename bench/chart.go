package main

import (
	"fmt"
	"html"
	"strings"
)

type barGroup struct {
	load    string
	proxies []result
}

var barColors = map[string]string{twemproxy: "#9aa4b0", predixy: "#e69f00", hashfold: "#0072b2"}

// chart draws commands per proxy CPU-second. The loads lie orders of magnitude
// apart, so each has its own scale.
func chart(groups []barGroup) string {
	if len(groups) == 0 {
		return ""
	}
	const width, left, longest, bar, gap = 760, 150, 440, 14, 12
	var b strings.Builder
	y := 44
	for _, g := range groups {
		cheapest := g.proxies[0].proxyCPU
		for _, p := range g.proxies {
			cheapest = min(cheapest, p.proxyCPU)
		}
		fmt.Fprintf(&b, `<text x="%d" y="%d" text-anchor="end" font-size="13">%s</text>`+"\n",
			left-10, y+len(g.proxies)*bar/2+4, html.EscapeString(g.load))
		for _, p := range g.proxies {
			length := int(longest * cheapest / p.proxyCPU)
			fmt.Fprintf(&b, `<rect x="%d" y="%d" width="%d" height="%d" fill="%s"/>`, left, y, length, bar-2, barColors[p.name])
			fmt.Fprintf(&b, `<text x="%d" y="%d">%s %s</text>`+"\n", left+length+6, y+bar-4, p.name, number(1e6/p.proxyCPU))
			y += bar
		}
		y += gap
	}
	return fmt.Sprintf(`<svg xmlns="http://www.w3.org/2000/svg" width="%[1]d" height="%[2]d" viewBox="0 0 %[1]d %[2]d" font-family="sans-serif" font-size="11" fill="#1f2328">
<rect width="100%%" height="100%%" fill="#fff"/>
<text x="12" y="24" font-size="14">Commands per proxy CPU-second. Longer is better; each load has its own scale.</text>
%[3]s</svg>
`, width, y, b.String())
}
