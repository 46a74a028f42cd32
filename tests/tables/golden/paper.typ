#figure(kind: table, layout(space => {
  set par(justify: false, first-line-indent: 0pt, leading: 0.5em)
  let body = table(
    columns: 4, align: (left, center, center, center,), stroke: none,
    column-gutter: 0.5em,
    inset: (x, y) => (x: 0.3em, bottom: 0.4em, top: if y in (4, 6, 8, 10, 12,) { 0.1em } else { 0.4em }),
    table.header(
      table.hline(stroke: 0.08em),
      table.cell(colspan: 1)[], table.cell(colspan: 1)[Pooled], table.cell(colspan: 2)[Within],
      table.hline(start: 1, end: 2, stroke: 0.03em),
      table.hline(start: 2, end: 4, stroke: 0.03em),
      table.cell(colspan: 1)[Outcome], table.cell(colspan: 2)[lwage], table.cell(colspan: 1)[hours],
      table.hline(start: 1, end: 3, stroke: 0.03em),
      table.hline(start: 3, end: 4, stroke: 0.03em),
      [], [(1)], [(2)], [(3)],
      table.hline(stroke: 0.05em),
    ),
    [Union], [#hide[(−];0.213\*\*\*#hide[)00];], [#hide[(−];0.096\*\*\*#hide[)];], [#hide[(];−30.8#hide[)];],
    [], [#hide[−];(0.025)#hide[00];#hide[\*\*\*];], [#hide[−];(0.029)#hide[\*\*\*];], [#hide[−];(36.3)],
    [Marié], [#hide[(−];0.213\*\*\*#hide[)00];], [#hide[(−];0.065\*\*\*#hide[)];], [#hide[(−];34.2#hide[)];],
    [], [#hide[−];(0.018)#hide[00];#hide[\*\*\*];], [#hide[−];(0.024)#hide[\*\*\*];], [#hide[−];(28.2)],
    [Experience²], [#hide[(−];0.00117\*\*\*#hide[)];], [], [],
    [], [#hide[−];(0.00018)#hide[\*\*\*];], [], [],
    [Union × Marié], [#hide[(];−0.091\*\*\*#hide[)00];], [#hide[(];−0.029#hide[)];#hide[\*\*\*];], [#hide[(];−40.8#hide[)];],
    [], [#hide[−];(0.034)#hide[00];#hide[\*\*\*];], [#hide[−];(0.038)#hide[\*\*\*];], [#hide[−];(45.3)],
    [Intercept], [#hide[(−];1.455\*\*\*#hide[)00];], [], [],
    [], [#hide[−];(0.015)#hide[00];#hide[\*\*\*];], [], [],
    table.hline(stroke: 0.05em),
    [worker fixed effects], [No], [Yes], [Yes],
    [year fixed effects], [No], [Yes], [Yes],
    [Observations], [4,360], [4,360], [4,360],
    [#emph[R];²], [0.070], [0.616], [0.508],
    [Standard errors], [HC2], [CR1], [CR1],
    [Clusters (worker)], [], [545], [545],
    table.hline(stroke: 0.08em),
  )
  let body = text(number-type: "lining", number-width: "tabular", kerning: false, body)
  let small(line) = align(left, text(size: 0.85em, line))
  let natural = measure(body).width + 1pt
  let available = if space.width.pt() < calc.inf { space.width } else { natural }
  let ratio = if natural > available { 0.97 * available / natural } else { 1 }
  let body = text(size: calc.max(ratio, 0.6) * 1em, body)
  let width = calc.min(calc.max(natural, 0.45 * available), available)
  block(width: width, stack(spacing: 0.55em,
    align(center, body),
    small([Standard errors in parentheses: HC2 in (1); CR1 clustered by worker in (2) and (3).]),
    small([\* #emph[p]; \< 0.1, \*\* #emph[p]; \< 0.05, \*\*\* #emph[p]; \< 0.01]),
    small([In 1980 \$.]),
  ))
}), caption: figure.caption(position: top)[Pay & hours]) <tab:pay>
